from .errors import AlignmentWarning as AlignmentWarning
from .errors import Cancelled as Cancelled
from .errors import FewShotError as FewShotError
from .prediction import Prediction as Prediction
from .progress import Progress as Progress
from .results_folder import Outputs as Outputs
from .results_folder import ResultsFolder as ResultsFolder
from .segmenter import Segmenter as Segmenter
