"""The filters on a device, with each row spread over many programs.

A row is divided into a *head*, which is its few thousand best candidates, and a *tail*.
One pass moves the head into a short list and sums up the tail. A single program then
runs the filters on that list and those sums, and nearly every cut drops the tail whole.
A last pass writes the row.

| Kernel | Programs | Job |
|---|---|---|
| `set_bars` | one a row | Guesses from a sample of the row where its head ends. |
| `gather_heads` | one a tile | Moves the head out of the row, and sums up the tail. |
| `run_filters` | one a row | Runs the filters, and logs the changes to the tail. |
| `sweep_tails` | one a tile | Applies the log, and sums again or restores the head. |

The last two take turns if a stage rescales the tail and a later one needs its sums.

The guess decides only the speed. When a cut falls inside the tail, `run_filters`
*widens*: it puts the head back, and goes on with the whole row by itself.
"""
