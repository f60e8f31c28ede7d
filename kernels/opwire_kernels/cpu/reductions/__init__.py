"""The stages that reduce tiles, in an order that depends on the layout alone, and not on strides.

`orders` says which order that is, and `chains` cuts a reduction into passes. `rows` and
`side_by_side` have the kernels of one order, and `columns` those of the other. `stages` picks among
them, and `strided` does so for an operand that is a transpose or a slice. `any_order` spares most
long sums over several axes of a permuted array from following any order.
"""
