"""Volume rendering: the light that reaches a sample is the product of all that is before it.

An opaque sample makes a factor of zero. The usual gradient divides by it, so renderers add 1e-10;
this one never divides.
"""

import opwire

# Two rays of four samples. The second ray's second sample is opaque.
opacity = opwire.to_tensor([[0.5, 0.5, 0.5, 0.5], [0.25, 1.0, 0.5, 0.5]], stop_gradient=False)
brightness = opwire.to_tensor([1.0, 2.0, 4.0, 8.0])

transmittance = opwire.cumprod(1 - opacity, dim=1, exclusive=True)
pixels = (transmittance * opacity * brightness).sum(axis=1)
(slopes,) = opwire.grad(pixels, opacity)

light, image, gradient = opwire.fetch(transmittance, pixels, slopes)  # the only request
print("transmittance:", light.tolist())
print("pixels:", image.tolist())
print("gradient:", gradient.tolist())
