"""Our models in open_clip's own modules, and the changes of resolution that a run's phases make."""

from dataclasses import replace

import open_clip

from pairloom.curation.models.naflex import NaFlex
from pairloom.curation.models.resolution import resized_weights
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.export.formats import open_clip_config


def in_open_clip(model):
    peer = open_clip.CustomTextCLIP(**open_clip_config(model.architecture))
    peer.load_state_dict(model.weights)
    return peer


def scaled_images(pixels):
    return pixels.permute(0, 3, 1, 2).float() / 127.5 - 1


def at_resolution(model, image_size, patch_size=None):
    old = model.architecture
    new = replace(old, image_size=image_size, patch_size=patch_size or old.patch_size)
    return Siglip(new, model.preprocessor.at_size(image_size), resized_weights(model.weights, old, new))


def as_naflex(model, length=None):
    naflex = NaFlex(patch_size=model.architecture.patch_size, length=length or model.architecture.patches)
    return replace(model, preprocessor=replace(model.preprocessor, naflex=naflex))
