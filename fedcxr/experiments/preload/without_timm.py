"""For the compact encoder."""

from fedcxr.models.libraries import import_torch

import_torch(with_timm=False)
