"""A network's linear maps, changed in place and put back."""

from torch import Tensor, nn

from factflow.models.products import matrix_of


class Weights:
    """Parameters go by their names in the checkpoint. A matrix is (d_out, d_in), however the network stores it."""

    def __init__(self, network: nn.Module, widen: bool) -> None:
        self.network = network
        self.widen = widen  # whether a parameter becomes float32 when it is changed
        self._originals: dict[str, Tensor] = {}
        # Small changes vanish when added to 16-bit weights one by one, so a float32 sum is rounded into them.
        self._masters: dict[str, Tensor] = {}

    def base(self, name: str) -> Tensor:
        """A copy of the value before any change, in float32."""
        view = self._view(name)
        return self._originals.get(name, view).to(view.device, copy=True).float()

    def current(self, name: str) -> Tensor:
        """A copy of the present value, in float32."""
        return self._masters.get(name, self._view(name)).clone().float()

    def changed(self) -> list[str]:
        return list(self._masters)

    def add(self, name: str, left: Tensor, right: Tensor) -> None:
        """Add leftᵀ right. `left` is (n, d_out) and `right` (n, d_in)."""
        master = self._master(name)
        self._view(name).copy_(master.addmm_(left.to(master.device).T, right.to(master.device)))

    def set(self, name: str, value: Tensor) -> None:
        master = self._master(name)
        self._view(name).copy_(master.copy_(value))

    def undo(self) -> None:
        for name, original in self._originals.items():
            parameter = self.network.get_parameter(name)
            parameter.data = parameter.data.to(original.dtype)
            self._view(name).copy_(original)
        self._originals.clear()
        self._masters.clear()

    def _master(self, name: str) -> Tensor:
        if name not in self._masters:
            self._originals[name] = self._view(name).to("cpu", copy=True)
            if self.widen:
                parameter = self.network.get_parameter(name)
                parameter.data = parameter.data.float()
            self._masters[name] = self._view(name).float()
        return self._masters[name]

    def _view(self, name: str) -> Tensor:
        parameter = self.network.get_parameter(name)
        if parameter.ndim == 2:
            return matrix_of(self.network.get_submodule(name.rpartition(".")[0]))
        return parameter.detach()
