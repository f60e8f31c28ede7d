"""Fit `y = a * x ** b` to Kepler's data. The point at x = 0 is no trouble to the gradient in b."""

import opwire

radius = opwire.to_tensor([0.0, 0.387, 0.723, 1.0, 1.524])  # from the Sun to Mars, in au
period = opwire.to_tensor([0.0, 0.241, 0.615, 1.0, 1.881])  # in years
a = opwire.to_tensor(0.5, stop_gradient=False)
b = opwire.to_tensor(1.0, stop_gradient=False)

for _ in range(300):
    loss = (a * opwire.pow(radius, b) - period).square().mean()
    loss.backward()
    with opwire.no_grad():
        for parameter in (a, b):
            assert parameter.grad is not None
            parameter.subtract_(0.5 * parameter.grad)
            parameter.clear_grad()

print(f"period = {a:.2f} * radius ** {b:.2f}")
