from tailmix.numerics.bessel import log_kv, log_kve
from tailmix.distributions.gig import *
from tailmix.distributions.gh import GH
from tailmix.distributions.mixing import PointMass
from tailmix.distributions.multivariate import MultivariateGH
from tailmix.distributions.dispersion import Diagonal, LowRank
from tailmix.fitting.fit import fit
from tailmix.fitting.chunks import Chunks
from tailmix.fitting.status import Status, FitWarning
from tailmix.distributions.joint import JointGH
from tailmix.distributions.normal_gamma import NormalGamma
from tailmix.distributions.characteristic_value import characteristic_value
from tailmix.distributions.divergences import kl_divergence, squared_hellinger
