"""Pretrained encoders. These tests need the models from the Hugging Face hub."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from dasweep.data.images import Images
from dasweep.engine.model_hub import resolve_model_directory
from dasweep.errors import BadInput
from dasweep.preprocessing.pretrained import PretrainedEncoder
from tests.synthetic import make_bar_images

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def require_model(name):
    try:
        return resolve_model_directory(name)
    except BadInput as error:
        pytest.skip(f"needs a pretrained model: {error}")


@pytest.fixture(scope="module")
def text_encoder(tmp_path_factory):
    require_model(TEXT_MODEL)
    return PretrainedEncoder.from_name(TEXT_MODEL, False, tmp_path_factory.mktemp("embeddings"))


def test_nearest_timm_embedding_has_the_same_class(tmp_path):
    require_model(name := "timm/resnet18.a1_in1k")
    images, labels = make_bar_images(0, 9)
    rows = PretrainedEncoder.from_name(name, True, tmp_path).embed_images(Images(images))
    distances = np.linalg.norm(rows[:, None] - rows, axis=-1) + 1e9 * np.eye(9)
    has_same_class_row = np.bincount(labels)[labels] > 1
    assert (
        rows.shape == (9, 512) and (labels[distances.argmin(1)] == labels)[has_same_class_row].all()
    )


def test_transformers_backbone_matches_the_feature_extraction_pipeline(tmp_path):
    from transformers import pipeline

    directory = require_model(name := "facebook/dinov2-small")
    image = Image.effect_mandelbrot((60, 40), (-2, -1, 1, 1), 50)
    actual = PretrainedEncoder.from_name(name, True, tmp_path).embed_images(Images([image]))
    expected = pipeline("image-feature-extraction", str(directory), pool=True)(image)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_text_embeddings_classify_words_that_the_source_never_used(text_encoder):
    from sklearn.linear_model import LogisticRegression

    def embed_reviews(words, products):
        texts = [
            f"I think that this {item} is really {word}" for word in words for item in products
        ]
        return text_encoder.embed_texts(texts)

    words = ["great", "lovely", "wonderful", "excellent", "awful", "terrible", "horrible", "poor"]
    source = embed_reviews(words, ["book", "film", "novel", "album", "play"])
    target = embed_reviews(["fantastic", "superb", "dreadful", "lousy"], ["kettle", "oven", "pan"])
    classifier = LogisticRegression().fit(source, [1] * 20 + [0] * 20)
    assert classifier.score(target, [1] * 6 + [0] * 6) > 0.9


def test_end_of_a_long_text_changes_its_embedding(text_encoder):
    texts = ["the parcel came today. " * 70 + ending * 10 for ending in ("I love it. ", "Awful! ")]
    first, second = text_encoder.embed_texts(texts)
    assert first @ second < 0.99
    format1_encoder = replace(text_encoder, splits_long_texts=False, cache_directory=None)
    np.testing.assert_allclose(*format1_encoder.embed_texts(texts), atol=1e-6)


def test_embeddings_are_cached(text_encoder):
    expected = text_encoder.embed_texts(["once"])
    np.testing.assert_array_equal(
        replace(text_encoder, name="/gone").embed_texts(["once"]), expected
    )


def test_damaged_cache_entry_is_recomputed(text_encoder, tmp_path):
    encoder = replace(text_encoder, cache_directory=tmp_path)
    expected = encoder.embed_texts(["once"]).copy()
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    np.testing.assert_array_equal(encoder.embed_texts(["once"]), expected)


def test_changed_weights_are_refused(text_encoder):
    with pytest.raises(BadInput, match="weights .* have changed"):
        replace(text_encoder, digest="other").embed_texts(["text"])


def test_changed_pooling_is_refused(tmp_path):
    original = shutil.copytree(require_model(TEXT_MODEL), tmp_path / "original")
    changed = shutil.copytree(original, tmp_path / "changed")
    (changed / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode": "cls"}))
    encoder = PretrainedEncoder.from_name(str(original), False, tmp_path)
    with pytest.raises(BadInput, match="configuration .* has changed"):
        replace(encoder, name=str(changed)).embed_texts(["text"])


def test_hub_revision_is_stored(text_encoder):
    assert resolve_model_directory(TEXT_MODEL, text_encoder.revision) == require_model(TEXT_MODEL)
    assert len(text_encoder.revision) == 40
