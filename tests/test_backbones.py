"""Fine-tuned timm backbones. Most of these tests need ResNet-18 from the Hugging Face hub."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dasweep.config.loader import read_sweep
from dasweep.engine import augmentation
from dasweep.engine.config import ModelConfig
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.networks import backbone, build_network
from dasweep.engine.predictor import TorchPredictor
from dasweep.engine.rng import StatelessRng
from dasweep.engine.trainer import Trainer
from dasweep.errors import BadInput
from dasweep.onnx_export.networks import convert_network
from tests.synthetic import make_bar_images, make_image_task, make_trial, train_trials
from tests.test_encoders import require_model

timm = pytest.importorskip("timm")

NAME = "timm/resnet18.a1_in1k"
RNG = StatelessRng([0], torch.device("cpu"))


@pytest.fixture(scope="module")
def trained():
    require_model(NAME)
    trial = make_trial("cuda", name=NAME, steps=2, batch_size=8, crop_and_flip=True)
    trainer, result = train_trials([trial])
    return trainer.build_predictors()[0], result.target[0]


def read_sweep_with_network(tmp_path, name, *overrides):
    path = tmp_path / "sweep.yaml"
    path.write_text(f"domains: {{a: mnist, b: usps}}\nmodel: {{name: {name}}}")
    return read_sweep(str(path), overrides)


def test_initial_features_match_timm_with_the_pretrained_normalization(float32):
    reference = timm.create_model(f"local-dir:{require_model(NAME)}", True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(reference)
    images = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    normalized = torch.tensor((images / 255 - config["mean"]) / config["std"]).float()
    network = build_network([ModelConfig(NAME)], (32, 32, 3), 5, RNG)
    features, _ = network.forward_inference(images.reshape(2, -1))
    torch.testing.assert_close(features[0], reference(normalized.movedim(-1, 1)), atol=1e-3, rtol=0)


def test_first_adam_step_moves_the_backbone_by_the_scaled_learning_rate():
    require_model(NAME)
    factors = 0.1, 0.0
    trials = [
        make_trial("source_only", name=NAME, lr=0.01, backbone_lr_factor=factor, batch_size=8)
        for factor in factors
    ]
    trainer = Trainer(trials, make_image_task(), DistributedContext())
    stack = trainer.network.stack
    weights = [getattr(stack, name) for name in ("backbone-conv1-weight", "last-weight")]
    initial_weights = [weight.detach().clone() for weight in weights]
    next(trainer.run())
    changes = [
        (weight.detach() - initial).flatten(1).abs().amax(1)
        for weight, initial in zip(weights, initial_weights, strict=True)
    ]
    np.testing.assert_allclose(changes, [[0.001, 0], [0.01, 0.01]], rtol=0.01)


def test_stored_backbone_predicts_without_the_hub(trained, monkeypatch):
    monkeypatch.setattr(backbone, "resolve_model_directory", pytest.fail)
    predictor, expected = trained
    rows = make_bar_images(1, 60, shifted=True)[0].reshape(60, -1)
    restored = TorchPredictor.restore(*predictor.export())
    np.testing.assert_allclose(restored.predict_proba(rows), expected, atol=1e-3)


def test_onnx_export_refuses_a_backbone_by_name(trained):
    with pytest.raises(BadInput, match=NAME):
        convert_network(None, trained[0], "rows")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "timm/hf-hub:someone/model"}, "has no pretrained model"),
        ({"name": "timm/local-dir:/models"}, "has no pretrained model"),
        ({"arguments": {"checkpoint_path": "weights.pkl"}}, "is for custom networks"),
    ],
)
def test_stored_settings_cannot_name_a_path_or_a_repository(changes, message):
    with pytest.raises(BadInput, match=message):
        build_network([replace(ModelConfig(NAME), **changes)], (16, 16, 3), 2, RNG, True)


def test_transformer_with_a_fixed_input_size_accepts_another_size():
    config = ModelConfig("timm/vit_tiny_patch16_224")
    network = build_network([config], (32, 32, 1), 4, RNG, is_restored=True)
    assert network.predict_logits(np.zeros((3, 32 * 32), np.uint8)).shape == (1, 3, 4)


def test_input_size_defaults_to_that_of_pretraining(tmp_path):
    assert read_sweep_with_network(tmp_path, NAME).input.size == 224
    assert read_sweep_with_network(tmp_path, NAME, "input.size=64").input.size == 64


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "timm/resnet18.a1_in1", "resnet18"])
def test_misspelled_backbone_gets_a_suggestion(name, tmp_path):
    with pytest.raises(BadInput, match="timm/resnet18"):
        read_sweep_with_network(tmp_path, name)


def test_crops_stay_inside_the_image_and_half_are_mirrored():
    generator, size = torch.Generator().manual_seed(0), 32
    noise = torch.randn(400, augmentation.CROP_NOISE_SIZE, generator=generator)
    ramp = torch.arange(float(size)).repeat(len(noise), size)  # each pixel holds its column index
    crops = augmentation.apply_random_crop_and_flip(ramp, (size, size, 1), noise)
    slopes = crops.view(-1, size, size)[:, 0, 1:-1].diff()
    torch.testing.assert_close(slopes, slopes[:, :1].expand_as(slopes), atol=1e-3, rtol=0)
    assert slopes.abs().min() > 0.749 and slopes.abs().max() < 1.001
    assert (slopes[:, 0] < 0).float().mean() == pytest.approx(0.5, abs=0.08)
