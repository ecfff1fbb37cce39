"""How both filter kernels cut the candidates without sorting them.

Every filter but XTC and temperature keeps the candidates that lie nearest to a
*centre*: the mean logit for typical, and the best logit for the others. It asks for all
within some radius, or for the nearest up to some count or mass. So a cut is a search
for a radius, by bisection, and each trial is one pass that counts and weighs the
candidates within it.

The search holds two radii. All candidates within the *inner* one stay, and all beyond
the *outer* one go. It ends when those in between are tied, and of these the lowest
tokens stay. As soon as few are left within the outer radius, they are gathered into a
short list. Every later trial and filter reads only that list.

A radius is held as the bits of a float32, which are in the same order as its value. So
a search takes at most 35 trials, however flat the distribution is.
"""

NONE = -1
LARGEST = 0x7F7FFFFF
"""The largest finite float32. The distance of a removed token lies beyond it."""

# Most cuts lie within a few nats, so the first trials step outwards.
GUESS_STEP = 4.0
LAST_GUESS = 16.0
