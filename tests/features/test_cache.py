import torch

from napari_fewshot.features.cache import FeatureCache


def test_the_cache_keeps_the_most_recent_within_its_bound():
    cache, computed = FeatureCache(limit=1000), []
    for key, size in [("a", 100), ("b", 100), ("a", 100), ("c", 100), ("huge", 999), ("a", 100), ("b", 100)]:
        value = cache.get(key, lambda key=key, size=size: computed.append(key) or [torch.zeros(size)])
        assert len(value[0]) == size
        assert cache.size <= 1000
    assert computed == ["a", "b", "c", "huge", "b"]
