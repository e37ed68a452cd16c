import numpy as np

from mmr_dist.core.results import Prediction, RankedLabel, Rect
from mmr_dist.inference.drawing import MIN_IMAGE_SIZE, draw_objects, format_caption
from mmr_dist.vehicle.results import ClassifiedVehicle

BLACK = np.zeros((300, 400, 3), np.uint8)


def draw_array(rgb, objects):
    return np.asarray(draw_objects(rgb, objects))


def test_outline_matches_the_box_and_input_is_not_modified():
    annotated = draw_array(BLACK, [Prediction(Rect(100, 120, 200, 80), 0.9, "car")]).any(axis=2)

    assert np.flatnonzero(annotated[160]).tolist() == [100, 101, 298, 299]
    assert np.flatnonzero(annotated[:, 280]).tolist() == [120, 121, 198, 199]
    assert not BLACK.any()


def test_labels_in_any_script_render_distinctly():
    labels = ["Škoda", "Лада", "Жук", "丰田", "本田", "a\nb", "a\tb"]
    annotated = [draw_array(BLACK, [Prediction(Rect(10, 50, 5, 5), 1, label)]) for label in labels]
    assert len({(image.max(axis=2) > 128).tobytes() for image in annotated}) == len(labels)


def test_small_image_is_upscaled_and_box_may_exceed_its_bounds():
    annotated = draw_array(BLACK[:16, :32], [Prediction(Rect(-10, -10, 100, 100), 0.2, None)])
    assert annotated.shape == (MIN_IMAGE_SIZE // 2, MIN_IMAGE_SIZE, 3)
    assert annotated[0, 0].any()


def test_an_unknown_model_still_shows_its_make():
    vehicle = ClassifiedVehicle(Rect(0, 0, 1, 1), 0.1, None, (), "vw", (RankedLabel("vw", 0.9),))
    assert format_caption(vehicle) == "vw 0.90, unknown model"
    assert format_caption(Prediction(Rect(0, 0, 1, 1), 0.1, None)) == "unknown"
