"""The stages that reduce tiles, in an order that depends on the layout alone, and not on strides.

`orders` says which order that is. `rows` and `columns` each have the kernels of one order, for
every way in which its lines may lie in memory. `stages` picks among them, and `strided` does so
for an operand that is a transpose or a slice. `any_order` spares most sums of a whole permuted
array from following any order.
"""
