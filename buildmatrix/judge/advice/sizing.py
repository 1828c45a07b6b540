"""Predicts what built files would weigh with other targets, compression or stripping."""

from buildmatrix.binary.facts import DEBUG_INFO, Binary, Weights, device_part, linking_part
from buildmatrix.binary.repacking import Packing, Repacked

_AS_IT_IS = str(Packing())


class Sizing:
    """The sizes of some artifacts together. With `repacked`, the one file itself is at hand, for an exact figure."""

    def __init__(self, artifacts: list[Binary], repacked: Repacked | None = None) -> None:
        # Weights leave a wheel's spare copies out, and so does every option.
        self.spare_copies = {name: a.packed_sizes[name] for a in artifacts if a.weights for name in a.spare_copies}
        self._size = sum(artifact.size for artifact in artifacts) - sum(self.spare_copies.values())
        self._weights = [artifact.weights or _from_parts(artifact) for artifact in artifacts]
        self._repacked = repacked
        self.knows_packings = all(artifact.weights for artifact in artifacts)
        self.sampled_share = min(weights.sampled_share for weights in self._weights)

    @property
    def debug_share(self) -> float:
        """Return the share of the size that is debug information and line tables."""
        lines = [each[_AS_IT_IS] - each.get(str(Packing(strip=True)), each[_AS_IT_IS]) for each in self._targets()]
        return (sum(weights.host_debug for weights in self._weights) + sum(lines)) / self._size

    def _targets(self) -> list[dict[str, int]]:
        return [each for weights in self._weights for each in weights.targets.values()]

    def estimate(self, sources: list[str], packing: Packing) -> int:
        """Return the size with only these targets, by adding up each one's weight."""
        kept = [w.targets[name][str(packing)] for w in self._weights for name in sources if name in w.targets]
        return self._without_device_code(packing) + sum(kept)

    def best(self, sources: list[str], packing: Packing) -> int:
        """Return the size as well as it can be known. That can take a second."""
        exact = self._repacked.device_bytes(sources, packing) if self._repacked else None
        return self.estimate(sources, packing) if exact is None else self._without_device_code(packing) + exact

    def _without_device_code(self, packing: Packing) -> int:
        stripped = sum(weights.host_debug + weights.host_symbols for weights in self._weights) if packing.strip else 0
        return self._size - stripped - sum(each[_AS_IT_IS] for each in self._targets())


def _from_parts(artifact: Binary) -> Weights:
    """Return what is known of a record without weights: each target as it is, and no other packing."""
    fixed = {name for file in artifact.each_file if not file.follows_the_build for name in file.targets}
    targets = {
        name: {_AS_IT_IS: sum(artifact.parts.get(part(name), 0) for part in (device_part, linking_part))}
        for name in artifact.targets.keys() - fixed
    }
    return Weights(targets, host_debug=artifact.parts.get(DEBUG_INFO, 0))
