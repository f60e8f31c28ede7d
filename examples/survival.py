"""Fit a survival curve: the chance of lasting past each year is a cumulative product."""

import opwire

alive = opwire.to_tensor([0.9, 0.72, 0.504, 0.2016, 0.0], "float64")  # nobody outlives year five
hazard = opwire.full([5], 0.5, "float64", requires_grad=True)

for step in range(1, 501):
    loss = (opwire.cumprod(1 - hazard, dim=0) - alive).square().sum()
    (slope,) = opwire.grad(loss, hazard)
    with opwire.no_grad():
        hazard.subtract_(0.3 * slope)
    if step % 50 == 0:  # the steps between two reads travel as one program
        print(f"step {step}: loss {loss:.1e}")

print("hazards:", hazard.numpy().round(2).tolist())
