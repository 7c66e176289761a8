import itertools

import pytest
import torch
import torchvision.transforms.v2.functional as TF
from lightly.transforms import SimCLRTransform, SwaVTransform
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop

from avalanche_ssocl.streams import synthetic_data
from avalanche_ssocl.views import (
    BatchedViews,
    PerImageViews,
    Recipe,
    batched,
    colour,
    geometry,
    lightly_transform,
    recipes,
)
from avalanche_ssocl.views.pixels import image_tensor, to_uint8


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_colour_changes_equal_torchvision(name):
    images = torch.rand(8, 3, 9, 9)
    images[0], images[1, 1], images[2, 2] = 0.5, images[1, 0], images[2, 1]
    amounts = torch.linspace(-0.45, 0.45, 8)
    each = amounts.view(8, 1, 1, 1)
    ours = colour.blend(
        images, 1 + each, each * (name == "contrast"), each * (name == "saturation")
    )
    ours = colour.hue(images, each) if name == "hue" else ours
    for image, amount, result in zip(images, amounts.tolist(), ours, strict=True):
        expected = getattr(TF, f"adjust_{name}")(image, amount + (name != "hue"))
        torch.testing.assert_close(result, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("bicubic", [False, True])
@pytest.mark.parametrize("size", [7, 16, 40])
def test_crop_equals_torchvision(size, bicubic):
    image = torch.rand(1, 3, 32, 30)
    rows = geometry.resize_matrices(torch.tensor([3.0]), torch.tensor([20.0]), 32, size, bicubic)
    columns = geometry.resize_matrices(torch.tensor([5.0]), torch.tensor([25.0]), 30, size, bicubic)
    mode = TF.InterpolationMode("bicubic" if bicubic else "bilinear")
    expected = TF.resized_crop(image, 3, 5, 20, 25, [size, size], mode)
    torch.testing.assert_close(
        geometry.transform(image, rows, columns), expected, atol=1e-5, rtol=0
    )


def test_blur_equals_torchvision_away_from_the_border():
    image, matrices = torch.rand(1, 3, 40, 40), geometry.blur_matrices(torch.tensor([1.5]), 40)
    difference = geometry.transform(image, matrices, matrices) - TF.gaussian_blur(image, 21, 1.5)
    assert difference[..., 10:30, 10:30].abs().max() < 1e-4


@pytest.mark.parametrize("area", [(0.08, 1.0), (0.25, 0.25), (0.9, 1.0)])
def test_crop_boxes_are_distributed_as_torchvision(area):
    image, aspect = torch.empty(3, 32, 32), (3 / 4, 4 / 3)
    theirs = torch.tensor([RandomResizedCrop.get_params(image, area, aspect) for _ in range(2000)])
    uniform = torch.rand(2000, geometry.CROP_DRAWS)
    ours = torch.cat(geometry.crop_boxes(uniform, image.shape[1:], area, aspect), dim=1)
    for column in range(4):
        assert ks_2samp(ours[:, column], theirs[:, column]).pvalue > 1e-3


def statistics(views):
    views = views.flatten(0, 1)
    chroma = (views.amax(1) - views.amin(1)).mean((1, 2))
    edges = views.diff(dim=3).abs().mean((1, 2, 3))
    tilt = (views[..., :4] - views[..., -4:]).mean((1, 2, 3))
    return [*views.mean((2, 3)).T, views.std((1, 2, 3)), chroma, edges, tilt]


def test_each_view_gets_the_four_changes_in_its_own_order():
    names = ["brightness", "contrast", "saturation", "hue"]
    orders = torch.tensor(list(itertools.permutations(range(4))))
    images, amounts = torch.rand(24, 3, 9, 9), 0.8 * torch.rand(24, 4) - 0.4
    ours = images.clone()
    batched._jitter(ours, torch.arange(24) != 5, amounts, orders)
    for row, image in enumerate(images):
        for kind in orders[row].tolist() if row != 5 else ():
            image = getattr(TF, f"adjust_{names[kind]}")(image, amounts[row, kind] + (kind != 3))
        torch.testing.assert_close(ours[row], image, atol=1e-3, rtol=0)


def test_the_recipes_are_the_papers():
    """Count, side, crop area, jitter, and the chances of greyscale, blur and solarisation."""

    def rows(chosen):
        return [
            (r.count, r.size, r.area, r.jitter, r.grey_p, r.blur_p, r.solarise_p) for r in chosen
        ]

    usual, strong = (0.4, 0.4, 0.4, 0.1), (0.8, 0.8, 0.8, 0.2)
    assert rows(recipes.patches(32)) == [
        (20, 32, (0.25, 0.25), (0.4, 0.4, 0.4, 0.2), 0.2, 0.1, 0.1)
    ]
    assert rows(recipes.moco(224)) == [(2, 224, (0.2, 1), usual, 0.2, 0.5, 0)]
    assert rows(recipes.barlow_twins(224)) == [
        (1, 224, (0.08, 1), (0.4, 0.4, 0.2, 0.1), 0.2, blur, solarise)
        for blur, solarise in ((1, 0), (0.1, 0.2))
    ]
    assert rows(recipes.swav(224)) == [
        (2, 224, (0.14, 1), strong, 0.2, 0.5, 0),
        (6, 96, (0.05, 0.14), strong, 0.2, 0.5, 0),
    ]
    (plain,) = recipes.supervised(224)
    assert (plain.area, plain.jitter_p, plain.grey_p, plain.flip_p) == ((0.08, 1), 0, 0, 0.5)


@pytest.mark.parametrize("preset", ["patches", "moco", "barlow_twins", "swav", "supervised"])
def test_views_have_the_statistics_of_the_lightly_preset(preset):
    chosen = getattr(recipes, preset)(32)
    count = 1200 // sum(recipe.count for recipe in chosen)
    images = synthetic_data(1, 1).train.read().x[6:7].expand(count, -1, -1, -1)
    ours, theirs = BatchedViews(chosen)(images), PerImageViews(lightly_transform(chosen))(images)
    assert [group.shape for group in ours] == [group.shape for group in theirs]
    for mine, reference in zip(ours, theirs, strict=True):
        for a, b in zip(statistics(mine), statistics(reference), strict=True):
            assert abs(a.mean() - b.mean()) < 0.25 * b.std() + 0.002
            assert abs(a.std() - b.std()) < 0.25 * b.std() + 0.002


def test_every_view_of_every_image_has_its_own_draw():
    image = torch.randint(256, (1, 3, 32, 32), dtype=torch.uint8)
    (views,) = BatchedViews(recipes.moco(32))(image.expand(50, -1, -1, -1))
    assert len(views.flatten(0, 1).flatten(1).unique(dim=0)) == 100
    assert views.min() >= 0 and views.max() <= 1


@pytest.mark.parametrize("views", [BatchedViews(recipes.swav(32)), PerImageViews(SwaVTransform())])
def test_a_subset_renders_as_it_does_in_the_batch(views):
    images, draws = torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8), views.draw(4)
    whole, part = views.render(images, draws), views.render(images[2:], draws[2:])
    assert len(whole) == 2
    for a, b in zip(whole, part, strict=True):
        torch.testing.assert_close(a[:, 2:], b)


def test_a_lightly_transform_loses_its_normalisation():
    images = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8)
    (views,) = PerImageViews(SimCLRTransform(input_size=32))(images)
    assert views.shape == (2, 3, 3, 32, 32) and views.min() >= 0 and views.max() <= 1


def test_a_recipe_that_does_nothing_returns_the_image():
    images = torch.randint(256, (3, 3, 16, 16), dtype=torch.uint8)
    plain = Recipe(1, 16, (1, 1), (1, 1), flip_p=0, jitter_p=0, grey_p=0)
    torch.testing.assert_close(BatchedViews([plain])(images)[0][0], images / 255)


def test_tensor_forms_give_the_same_pixels():
    grey = torch.randint(256, (2, 1, 8, 8), dtype=torch.uint8)
    expected = grey.expand(-1, 3, -1, -1)
    for form in (grey, grey / 255, expected.double() / 255, grey.long(), (grey / 255).half()):
        assert to_uint8(form).equal(expected)
    for image in (
        grey[0, 0].numpy(),
        expected[0].permute(1, 2, 0).numpy(),
        TF.to_pil_image(grey[0]),
    ):
        assert to_uint8(image_tensor(image)[None]).equal(expected[:1])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.randn(2, 3, 8, 8), "normalised"),
        (torch.full((2, 3, 8, 8), torch.nan), "NaN"),
        (torch.rand(2, 5, 8, 8), r"\(2, 5, 8, 8\)"),
    ],
)
def test_bad_tensors_are_refused(images, message):
    with pytest.raises(ValueError, match=message):
        to_uint8(images)
