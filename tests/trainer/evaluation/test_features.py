import numpy as np

from pairloom.trainer.evaluation.features import embed_images, embed_texts, load_encoder
from tests import drawing


def test_the_fast_path_gives_the_embeddings_of_float32(reference):
    files = [drawing.jpeg(0), b"broken", drawing.jpeg(1, (640, 480))]
    encoders = [load_encoder(reference, "cpu", precision) for precision in ("bfloat16", "float32")]
    (fast, read), (plain, _) = (embed_images(encoder, files, 3) for encoder in encoders)
    assert read.tolist() == [0, 2] and (fast * plain).sum(1).min() > 0.9995
    fast, plain = (embed_texts(encoder, ["red boat", "small horse", "red boat"]) for encoder in encoders)
    assert (fast * plain).sum(1).min() > 0.9995 and np.array_equal(fast[0], fast[2])
