"""The processor that the engine is compiled for."""

from typing import Any, NamedTuple

import llvmlite.binding as llvm

ROW_VECTORS = 8  # in the tile for products of a single row


class VectorRegisters(NamedTuple):
    """A processor's vector registers, and the sizes in bytes that follow from them."""

    size: int
    registers: int
    panel_size: int  # a row of the widest tile, whose six rows fill 3/4 of the registers
    square_size: int  # a row of a transposed square; wider ones would not fit narrow layers

    @classmethod
    def from_registers(cls, size: int, registers: int) -> VectorRegisters:
        return cls(
            size=size,
            registers=registers,
            panel_size=size * registers // 8,
            square_size=min(size, 32),
        )


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    def vectors(self) -> VectorRegisters:
        features = self.features.split(",")
        if "+avx512f" in features:
            return VectorRegisters.from_registers(size=64, registers=32)
        if "+avx" in features:
            return VectorRegisters.from_registers(size=32, registers=16)
        return VectorRegisters.from_registers(
            size=16, registers=16 if self.triple.startswith("x86") else 32
        )

    def create_target_machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        # The relocation models that LLVM's loader supports.
        reloc = {"x86": "static", "pow": "pic", "ppc": "pic"}.get(self.triple[:3], "default")
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.name, self.features, opt=3, reloc=reloc, codemodel="jitdefault", jit=True
        )


def _detect_host() -> Processor:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # unsupported on some systems; the CPU name then implies the features
        features = ""
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


HOST = _detect_host()
