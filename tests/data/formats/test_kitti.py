from mmr_dist.data.reading import read_dataset

FIELDS = "0.00 0 -1.50 20.00 30.00 80.00 50.00 1.5 1.6 3.9 1.0 1.5 20.0 -1.5"


def test_boxes_belong_to_the_left_camera(write_tree):
    root = write_tree("image_2/1.png image_3/1.png", {"label_2/1.txt": f"Car {FIELDS}\nDontCare {FIELDS}\n"})
    (sample,) = read_dataset(root).samples
    assert sample.name == "image_2/1.png"
    assert [(*box.rect, box.ignore) for box in sample.boxes] == [(20, 30, 60, 20, False), (20, 30, 60, 20, True)]
