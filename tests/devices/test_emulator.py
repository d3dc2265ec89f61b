"""The emulator catches the mistakes that it is there to catch."""

import numpy as np
import pytest


@pytest.mark.parametrize(
    "mistake",
    [
        lambda xp, a: a + np.ones(2),
        lambda xp, a: np.ones(2) @ a,
        lambda xp, a: np.asarray(a),
        lambda xp, a: np.concatenate([a, np.ones(2)]),
        lambda xp, a: np.ones(2)[a > 0],
        lambda xp, a: xp.exp(np.ones(2)),
        lambda xp, a: a.max(initial=0),
        lambda xp, a: range(a.argmax()),
    ],
)
def test_arrays_do_not_mix_with_numpy(emulated, mistake):
    with pytest.raises(TypeError):
        mistake(emulated.xp, emulated.xp.ones(2))


def test_faulty_launches_are_refused(emulated):
    xp = emulated.xp
    source = 'extern "C" __global__ void run(float* x, int n) { if (threadIdx.x < n) __syncthreads(); x[0] += 1; }'
    kernel, x = xp.RawKernel(source, "run"), xp.zeros(4, np.float32)
    for arguments, message in [
        ((x, 32), "declared types"),
        ((x.astype(np.float64), np.int32(32)), "declared types"),
        ((x[::2], np.int32(32)), "strides"),
        ((x.copy(), np.int32(5)), "barrier"),
    ]:
        with pytest.raises(AssertionError, match=message):
            kernel((1,), (32,), arguments)
    kernel((3, 2), (32,), (x, np.int32(32)))
    assert x.tolist() == [192, 0, 0, 0]
