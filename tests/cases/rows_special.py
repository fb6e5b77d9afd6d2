"""SciPy's special functions and distributions."""

from case_table import case, index, real, signed
from scipy import special, stats

import funcgrad.scipy.special  # noqa: F401 (so that the table's checks see its primitives)


def together(names, *draws):
    def call(*args):
        return [getattr(special, name)(*args) for name in names.split()]

    call.__qualname__ = names.replace(" ", "+")
    case(call, *draws)


together("erf erfc erfi erfcx dawsn erfinv ndtr log_ndtr expit log_expit exprel", signed(3))
together("erfcinv ndtri logit entr expi exp1 log1p expm1 exp2 cbrt", real(3))
together("gamma gammaln loggamma rgamma gammasgn psi", real(3, low=0.6))
together("j0 j1 y0 y1 i0 i1 i0e i1e k0 k1 k0e k1e", real(3, low=0.6))
together("beta betaln poch xlogy xlog1py rel_entr kl_div", real(3, low=0.6), real(3, low=0.6))
together("gammainc gammaincc", real(3, low=1, high=2), real(3, low=0.5, high=3))
together("betainc betaincc", real(3, low=1, high=2), real(3, low=1, high=2), real(3))
together("jv jve yv yve yn iv ive kv kve kn", index(3, below=3), real(3, low=1, high=2))
together("softmax log_softmax logsumexp softplus", signed(2, 3))
case(lambda x: special.ndtri_exp(-x), real(3))
case(lambda s, q: (special.zeta(s), special.zeta(s, q)), real(3, low=2, high=3), real(3, low=0.8))
case(lambda a, b: special.logsumexp(a, 1, b), signed(2, 3), real(3))
case(lambda x, s: stats.norm(0.5, s).logcdf(x), signed(3), real(3, low=0.6))
