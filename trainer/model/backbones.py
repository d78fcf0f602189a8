"""Students whose image tower is of another family, such as a ResNet."""

from dataclasses import replace

import timm

from pairloom.curation.core.errors import UsageError
from pairloom.curation.models.architecture import Architecture
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.model.teacher_spec import timm_folder


def architecture_of(name: str) -> str:
    """timm's name for that of a folder or a Hugging Face model, or the name itself."""
    if "/" in name:
        if not (config := timm_folder(name)[1]):
            raise UsageError(f"model.backbone={name} is not a timm model; to go on from a SigLIP, use model.start_from")
        return config["architecture"]
    if name not in timm.list_models():
        raise UsageError(
            f"model.backbone={name} is no timm architecture, such as resnet18, "
            "and no pretrained model, such as timm/resnet18.a1_in1k"
        )
    return name


def with_backbone(name: str, architecture: Architecture, preprocessor: Preprocessor) -> Siglip:
    """From scratch for an architecture's name; from its weights for a folder or a Hugging Face name."""
    model = Siglip.untrained(replace(architecture, backbone=architecture_of(name)), preprocessor)
    if "/" in name:
        pretrained = timm.create_model(f"local-dir:{timm_folder(name)[0]}", pretrained=True)
        # The last layer is the projection to embeddings here, and starts afresh.
        pretrained.reset_classifier(architecture.vision.width)
        model.towers().visual.trunk.load_state_dict(pretrained.state_dict())
    return model
