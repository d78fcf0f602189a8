import pytest
import timm
import torch
from timm.models import save_for_hf


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    """A very small timm classifier with random weights."""
    torch.manual_seed(0)
    folder, model = tmp_path_factory.mktemp("classifier"), timm.create_model("test_resnet", num_classes=3)
    torch.nn.init.normal_(model.fc.weight)
    save_for_hf(model, folder, {"label_names": ["boat", "stone", "red_bicycle"]}, safe_serialization=True)
    return str(folder)
