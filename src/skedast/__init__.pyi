# Every name that `import skedast as sk` offers.
from .api.forecasting import forecast as forecast
from .auto.model import Auto as Auto
from .data.calendar import Calendar as Calendar
from .data.panel import Panel as Panel
from .data.reading import read as read
from .distributions.forecast import Forecast as Forecast
from .errors import InputError as InputError
from .errors import SeriesWarning as SeriesWarning
from .models.ets.model import ETS as ETS
from .models.fit import Fit as Fit
from .models.model import Model as Model
from .models.naive import Drift as Drift
from .models.naive import Naive as Naive
from .models.naive import SeasonalNaive as SeasonalNaive
from .models.theta.model import Theta as Theta
from .transforms.power import BoxCox as BoxCox
from .transforms.power import Cbrt as Cbrt
from .transforms.power import Log as Log
from .transforms.power import Sqrt as Sqrt
from .transforms.power import YeoJohnson as YeoJohnson
from .transforms.transform import Transform as Transform
from .transforms.transform import TransformFit as TransformFit

__version__: str
