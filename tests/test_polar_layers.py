"""Each layer against values that were worked out without it."""

import numpy as np
import pytest
import torch
from scipy import ndimage, stats

from napari_multiproto.polarnet import aligned_pooling, layers
from napari_multiproto.polarnet.paper import FRONTS, HALO, PaperNetwork
from napari_multiproto.polarnet.sites import colour_histograms, directions
from napari_multiproto.polarnet.upsampling import HALO_PX, upsample_classes

ROOT_HALF = 0.5**0.5


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def coordinates(reach):
    return torch.meshgrid(*[torch.arange(-reach, reach + 1.0)] * 2, indexing="ij")


@pytest.mark.parametrize(
    ("order", "reach", "degree", "taps"),
    [
        (1, 2, 4, np.array([1, -8, 0, 8, -1]) / 12),  # the five-point stencil
        (2, 1, 2, [1, -2, 1]),
        (1, 3, 2, np.convolve([-0.5, 0, 0.5], np.array([1, 4, 6, 4, 1]) / 16)),
        (2, 3, 2, np.convolve([1, -2, 1], np.array([1, 4, 6, 4, 1]) / 16)),
    ],
)
def test_derivative_taps(order, reach, degree, taps):
    assert layers.maxpol_kernel(order, reach, degree).numpy() == pytest.approx(taps, abs=1e-6)


def test_edges_and_bars_are_the_directional_derivatives_of_a_quadratic():
    y, x = coordinates(3)
    edges, bars = layers.EdgeBarFilters()((2 * x - 5 * y + x * x + 3 * x * y - 2 * y * y)[None, None])[
        0, 0, ..., 0, 0
    ]
    assert edges.tolist() == pytest.approx([2, 3 * ROOT_HALF, 5, 7 * ROOT_HALF], abs=1e-4)
    assert bars.tolist() == pytest.approx([2, 2, -4, -4], abs=1e-4)


def test_each_pooling_mask_is_two_opposed_unit_sum_gaussians():
    rings = [(2, 1), (5, 1.5)]
    pooling, image = layers.PolarPooling(rings), noise(20, 21)
    places = np.dstack(coordinates(pooling.reach))
    for ring, (radius, sigma) in enumerate(rings):
        for index, (down, across) in enumerate(
            [(0, 1), (ROOT_HALF, ROOT_HALF), (1, 0), (ROOT_HALF, -ROOT_HALF)]
        ):
            lobes = [
                stats.multivariate_normal([side * down, side * across], sigma**2).pdf(places)
                for side in (radius, -radius)
            ]
            expected = ndimage.correlate(image.numpy(), sum(each / each.sum() for each in lobes))[8:-8, 8:-8]
            assert pooling(image)[ring, index].numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [(0, 0), (20, 0), (25, 1), (65, 1), (70, 2), (135, 3), (180, 0), (-45, 3), (-90, 2)],
)
def test_the_orientator_points_at_where_the_gradient_is(degrees, expected):
    (y, x), angle = coordinates(12), np.radians(degrees)
    spot = torch.exp(-((x - 6 * np.cos(angle)) ** 2 + (y - 6 * np.sin(angle)) ** 2) / 4)
    assert layers.Orientator(11)(spot.expand(1, 3, -1, -1)).flatten().tolist() == np.eye(4)[expected].tolist()


def test_switching_shifts_each_pixel_by_its_own_orientation():
    features = torch.tensor([10.0, 11, 12, 13])[None, :, None, None].expand(1, 4, 1, 4)
    switched = layers.switch(features, torch.eye(4)[None, :, None])[0, :, 0].T
    assert switched.tolist() == [[10, 11, 12, 13], [11, 12, 13, 10], [12, 13, 10, 11], [13, 10, 11, 12]]


def test_blur_agrees_with_scipy():
    expected = ndimage.gaussian_filter(noise(20, 24).numpy(), 1.5, radius=3)[3:-3, 3:-3]
    assert layers.gaussian_blur(noise(20, 24), 1.5, 3).numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("method", "invariant"), [("polarnet-1", True), ("polarnet-2", False)])
def test_only_polarnet_1_has_features_that_ignore_a_quarter_turn(method, invariant):
    front, image = FRONTS[method][0](), noise(1, 3, 40, 40)
    same = torch.isclose(front(image.rot90(1, (2, 3))), front(image).rot90(1, (2, 3)), atol=1e-4)
    assert (same.all(1).float().mean() > 0.99) == invariant


@pytest.mark.parametrize("method", FRONTS)
def test_the_networks_keep_each_pixel_in_its_place_and_have_no_seams(method):
    network, window = PaperNetwork(method, 3), (255 * noise(1, 80, 96, 3)).to(torch.uint8)
    whole = network(window)
    assert whole.shape == (1, 3, 80 - 2 * HALO, 96 - 2 * HALO)
    assert torch.allclose(network(window[:, 10:, 20:]), whole[..., 10:, 20:], atol=1e-3)
    features = torch.zeros_like(network.fixed_features(window), requires_grad=True)
    for parameter in network.parameters():
        parameter.data.fill_(0.01)
    network.learned(features + noise(*features.shape))[..., 20:24, 30:34].sum().backward()
    rows = features.grad.abs().sum((0, 1, 3)).nonzero()
    assert (rows.min() + rows.max()) / 2 - (features.shape[2] - whole.shape[2]) / 2 == 21.5


def test_a_colour_is_split_between_its_two_nearest_bins():
    shares = colour_histograms(torch.full((3, 8, 8), 0.499)).view(3, 8)
    assert shares.numpy() == pytest.approx(
        np.array([[0, 0, 0, 0.5, 0.5, 0, 0, 0]] * 2 + [[1] + [0] * 7]), abs=1e-3
    )


@pytest.mark.parametrize("degrees", [0, 30, 45, 90])
def test_directions_follow_stripes(degrees):
    (y, x), angle = coordinates(32), np.radians(degrees)
    stripes = torch.sin((x * np.cos(angle) + y * np.sin(angle)) / 2)[:64, :64].expand(3, -1, -1)
    assert directions(stripes).flatten().tolist() == pytest.approx(
        [np.cos(2 * angle), np.sin(2 * angle)], abs=0.03
    )


def test_aligned_pooling_reaches_along_a_fibre_and_leaves_out_what_is_absent():
    def weights(cosine, present):
        return aligned_pooling.pooling_weights(torch.tensor([[cosine], [0.0]]), present).view(7, 7)

    upright, lying = (weights(each, torch.ones(49, 1)) for each in (1.0, -1.0))
    assert upright.sum() == pytest.approx(1)
    assert upright[1, 3] > 3 * upright[3, 1]
    assert torch.allclose(upright.T, lying, atol=1e-6)
    half = weights(1.0, (torch.arange(49) < 28)[:, None])
    assert (half[:4].sum(), half[4:].sum()) == (pytest.approx(1), 0)


@pytest.mark.parametrize("edge", [21, 24, 27])
def test_upsampling_draws_the_border_to_the_images_edge(edge):
    first = torch.tensor([1.0, 1, 1, 1, 0, 0, 0, 0]).expand(4, -1)  # the sites say 24
    image = torch.ones(3, 16 + 2 * HALO_PX, 48 + 2 * HALO_PX)
    image[..., HALO_PX + edge :] = 0.3
    assert (upsample_classes(torch.stack([first, 1 - first]), image) == 0).sum(1).tolist() == pytest.approx(
        [edge] * 16, abs=1
    )
