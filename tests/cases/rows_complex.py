"""The parts of complex numbers, Fourier transforms, and eigenvalues that may be complex."""

import numpy as np
import scipy.fft
from case_table import case, complex_valued, matrix, real, signed
from scipy import special


def with_parts_set(x, y):
    z = np.zeros_like(x, np.result_type(x, 1j))
    z.real = x.real
    z.imag[::2] += y.real[::2]
    return z


def emath(x):
    unary = np.emath.sqrt, np.emath.log, np.emath.log2, np.emath.log10
    inverse = np.emath.arcsin, np.emath.arccos, np.emath.arctanh
    z = x * (1 + 1j)
    return [f(z) for f in unary + inverse], np.emath.logn(z, z * z), np.emath.power(z, x * x)


def rotating(rng):
    """Its eigenvalues are well apart, and two are complex."""
    return np.array([[1, -2, 0], [1, 0.5, 0], [0, 0, -1]]) + rng.uniform(-0.2, 0.2, (3, 3))


def in_order(values, *vectors):
    order = np.argsort(values.imag)
    return values[order], *(v[:, order] for v in vectors)


case(with_parts_set, signed(5), signed(5))
case(lambda x: ((x * (1 + 2j)).view(x.real.dtype), np.sort_complex(x).real), signed(6))
case(emath, real(3, high=0.6))
case(lambda z: (abs(z), np.angle(z), np.sign(z), z.conj()), complex_valued(signed(19)))

for name in "fft ifft hfft irfft".split():
    case(getattr(np.fft, name), signed(2, 5))
for name in "fft2 ifft2 fftn ifftn irfft2 irfftn fftshift ifftshift".split():
    case(getattr(np.fft, name), signed(3, 4))
for name in "rfft ihfft rfft2 rfftn".split():
    case(getattr(np.fft, name), signed(3, 4))
case(lambda x: (np.fft.rfft(x.real, 7), np.fft.irfft(x, 7, norm="ortho")), signed(6))
case(lambda d: (np.fft.fftfreq(5, d), np.fft.rfftfreq(6, d)), real(), order=0)
case(lambda x: [scipy.fft.dct(x, type, norm="ortho") for type in (1, 2, 3, 4)], signed(5))
case(lambda x: [scipy.fft.idstn(x, type) for type in (1, 2, 3, 4)], signed(2, 3))

case(lambda a: in_order(*np.linalg.eig(a)), rotating)
case(lambda a: in_order(np.linalg.eigvals(a)), rotating)
case(lambda c: in_order(np.roots(np.append(c, c[0] + 4))), real(3, low=0.7))
case(lambda a: np.poly(a) + 0j, matrix(3, 3), order=1)
case(special.wofz, complex_valued(signed(5)))
case(special.voigt_profile, signed(5), real(5), real(5))
