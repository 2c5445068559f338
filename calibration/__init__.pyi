from .calibrating import calibrate as calibrate
from .measuring.acquisition import acquire as acquire
from .timing.allan import AllanDeviation as AllanDeviation
from .timing.allan import allan_deviation as allan_deviation
from .verdicts import Check as Check
from .verdicts import Comparison as Comparison
from .verdicts import check as check
from .verdicts import compare as compare
