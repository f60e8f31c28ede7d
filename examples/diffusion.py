"""A diffusion schedule, and one step of sampling back along it, with its gradient."""

import opwire as paddle

STEPS = 1000

# The cosine schedule: how much of the signal's variance is left after each step.
angles = (paddle.linspace(0, 1, STEPS + 1, "float64") + 0.008) / 1.008 * paddle.pi / 2
levels = angles.cos() ** 2
betas = (1 - levels[1:] / levels[:-1]).clip(max=0.999)
signal = paddle.cumprod(1 - betas, dim=0).astype("float32")


def add_noise(clean: paddle.Tensor, noise: paddle.Tensor, steps: paddle.Tensor) -> paddle.Tensor:
    kept = signal[steps][:, None]
    return kept.sqrt() * clean + (1 - kept).sqrt() * noise


def step_back(
    noisy: paddle.Tensor, guess: paddle.Tensor, steps: paddle.Tensor, stride: int
) -> paddle.Tensor:
    """A deterministic step (DDIM): take out the guessed noise, and put less of it back."""
    kept = signal[steps][:, None]
    clean = ((noisy - (1 - kept).sqrt() * guess) * kept.rsqrt()).clip(-1, 1)
    return add_noise(clean, guess, steps - stride)


paddle.seed(0)
images, noise = paddle.uniform([2, 16], min=-0.9, max=0.9), paddle.randn([2, 16])
steps = paddle.to_tensor([300, 700])

guess = noise.clone()  # A perfect model would guess the noise itself.
guess.stop_gradient = False
earlier = step_back(add_noise(images, noise, steps), guess, steps, stride=100)
earlier.sum().backward()
assert guess.grad is not None

print("signal left:", [round(kept, 3) for kept in signal[steps].tolist()])
print("on the same path:", bool(earlier.allclose(add_noise(images, noise, steps - 100), atol=1e-5)))
print("slope in the guess:", [round(slope, 3) for slope in guess.grad[:, 0].tolist()])
