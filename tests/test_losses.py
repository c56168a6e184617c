"""Each loss against a slow loop written from its formula. B, K, P and E all differ."""

import math

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from open_clip.loss import ClipLoss

from models.losses import MISSING, grouping_loss, multi_positive_loss

B, K, P, E = 5, 3, 7, 16

# Few ids, so that texts repeat within and across images. Every image has its first text.
text_ids = st.lists(
    st.tuples(st.integers(0, 9), *[st.integers(MISSING, 9) | st.just(MISSING)] * (K - 1)),
    min_size=B,
    max_size=B,
).map(torch.tensor)
DISTINCT = torch.arange(B * K).reshape(B, K)


def features(seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(B, E), (B, P, E), (B, K, E)]
    unit = [F.normalize(torch.randn(s, generator=generator).double(), dim=-1) for s in shapes]
    return [tensor.requires_grad_() for tensor in (*unit, torch.tensor(7.0).double())]


def cross_entropy(right, wrong):
    return torch.stack([right, *wrong]).logsumexp(0) - right


def slow_multi_positive(images, texts, ids, scale):
    losses = []
    for i, k in (ids != MISSING).nonzero().tolist():
        right = scale * images[i] @ texts[i, k]
        other_texts = [
            texts[j, k] for j in range(B) if ids[j, k] != MISSING and ids[j, k] not in ids[i]
        ]
        other_images = [images[j] for j in range(B) if ids[i, k] not in ids[j]]
        losses.append(cross_entropy(right, [scale * images[i] @ t for t in other_texts]))
        losses.append(cross_entropy(right, [scale * v @ texts[i, k] for v in other_images]))
    return torch.stack(losses).mean()


def slow_grouping(patches, texts, ids, scale, threshold):
    def region(i, k):
        similarity = patches[i] @ texts[i, k]
        weights = (similarity - similarity.min()) / (similarity.max() - similarity.min())
        pooled = sum(w * p for w, p in zip(weights, patches[i], strict=True) if w >= threshold)
        return pooled / pooled.norm()

    losses = []
    for i, k in (ids != MISSING).nonzero().tolist():
        others = [j for j in range(K) if ids[i, j] not in (MISSING, ids[i, k])]
        right, *wrong = (scale * texts[i, k] @ region(i, j) for j in (k, *others))
        losses.append(cross_entropy(right, wrong))
    return torch.stack(losses).mean()


def assert_same_value_and_gradients(fast, slow, inputs):
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs) for loss in (fast, slow)))


@given(text_ids, st.integers(0, 99))
def test_multi_positive_loss_equals_its_formula(ids, seed):
    images, _, texts, scale = features(seed)
    losses = [
        loss(images, texts, ids, scale) for loss in (multi_positive_loss, slow_multi_positive)
    ]
    assert_same_value_and_gradients(*losses, [images, texts, scale])


@given(text_ids, st.integers(0, 99), st.sampled_from([0.1, 0.5, 1.0]))
def test_grouping_loss_equals_its_formula(ids, seed, threshold):
    _, patches, texts, scale = features(seed)
    losses = [
        loss(patches, texts, ids, scale, threshold) for loss in (grouping_loss, slow_grouping)
    ]
    assert_same_value_and_gradients(*losses, [patches, texts, scale])


def test_one_text_per_image_is_open_clips_loss():
    images, _, texts, scale = features()
    ours = multi_positive_loss(images, texts[:, :1], torch.arange(B)[:, None], scale)
    torch.testing.assert_close(ours, ClipLoss()(images, texts[:, 0], scale))


def test_every_text_meets_its_own_image():
    images = torch.eye(B, E)
    texts = images[:, None].expand(B, K, E)
    assert multi_positive_loss(images, texts, DISTINCT, torch.tensor(100.0)) < 1e-6


def test_permuting_the_batch_keeps_the_losses():
    images, patches, texts, scale = features()

    def losses(order):
        common = texts[order], DISTINCT[order], scale
        contrastive = multi_positive_loss(images[order], *common)
        return contrastive, grouping_loss(patches[order], *common, 0.5)

    torch.testing.assert_close(losses([3, 0, 4, 2, 1]), losses(list(range(B))))


def test_identical_patches_pool_uniformly_with_finite_gradients():
    _, patches, texts, scale = features()
    loss = grouping_loss(patches[:, :1].expand(B, P, E), texts, DISTINCT, scale, 0.5)
    assert math.isclose(loss.item(), math.log(K))
    assert all(g.isfinite().all() for g in torch.autograd.grad(loss, [patches, texts]))
