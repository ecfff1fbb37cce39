"""How both filter kernels cut the candidates without sorting them.

Every filter that cuts, except XTC, keeps the candidates that lie nearest to a
*centre*: the mean logit for typical, and the best logit for the others. It asks for all
within some radius, or for the nearest up to some count or mass. So a cut is a search
for a radius, by bisection, and each trial is one pass that counts and weighs the
candidates within it.

The search ends when the candidates between its two bounds are tied, and of these the
lowest tokens stay. A radius is held as the bits of a float32, which are in the same
order as its value. So a search takes at most 35 trials, however flat the distribution
is. Both kernels keep the trials cheap by running them on a short list.
"""

NONE = -1
LARGEST = 0x7F7FFFFF
"""The largest finite float32. The distance of a removed token lies beyond it."""
