//! What a compiled program takes, returns and does. The C API does not
//! report parameters, so all this is read from the optimised HLO.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::hlo::{Instruction, Module, ShapeProto, TUPLE};
use super::{Shape, types};
use crate::error::{Error, Result, require};

#[derive(Debug)]
pub struct Signature {
    pub parameters: Vec<Arc<Shape>>,
    pub results: Vec<Arc<Shape>>,
    /// The indices of the parameters whose memory a result takes over, in order.
    pub donated: Vec<usize>,
    /// False if some parameter or result is laid out in another order.
    pub row_major: bool,
    /// How many kernels a run launches, if all are plain loops over elements.
    /// `None` if there is control flow, a library call or anything else that may wait.
    pub plain_kernels: Option<usize>,
    /// Whether it uses the plugin's own infeed or outfeed, which the C API cannot reach.
    pub native_feeds: bool,
    /// Whether it has a loop, and so may never end.
    pub loops: bool,
    /// Whether its devices wait for each other.
    pub collectives: bool,
    /// The targets of its custom calls that have side effects.
    pub side_effects: BTreeSet<Vec<u8>>,
}

impl Signature {
    /// Those of each device.
    pub fn result_bytes(&self) -> usize {
        self.results.iter().map(|shape| shape.bytes()).sum()
    }

    pub(super) fn of(module: &Module) -> Result<Self> {
        let parameters = &module.entry.parameters;
        let result = &module.entry.result;
        let results =
            if result.element == TUPLE { &result.members } else { std::slice::from_ref(result) };
        let is_row_major =
            |shape: &ShapeProto| shape.layout.minor_to_major.iter().rev().is_sorted();
        let entry =
            module.computations.iter().find(|computation| computation.id == module.entry_id);
        let instructions =
            || module.computations.iter().flat_map(|computation| &computation.instructions);
        let opcodes = || instructions().map(|instruction| &*instruction.opcode);
        let donated: BTreeSet<_> =
            module.aliasing.aliases.iter().map(|alias| alias.parameter as usize).collect();
        Ok(Self {
            native_feeds: opcodes().any(|opcode| matches!(opcode, "infeed" | "outfeed")),
            loops: opcodes().any(|opcode| opcode == "while"),
            collectives: opcodes().any(is_collective),
            side_effects: instructions()
                .filter(|instruction| instruction.custom_call_has_side_effect)
                .map(|instruction| instruction.custom_call_target.clone())
                .collect(),
            parameters: shapes("parameter", parameters)?,
            results: shapes("result", results)?,
            donated: donated.into_iter().collect(),
            row_major: parameters.iter().chain(results).all(is_row_major),
            plain_kernels: entry
                .and_then(|entry| entry.instructions.iter().map(plain_kernels).sum()),
        })
    }
}

fn is_collective(opcode: &str) -> bool {
    ["all-", "collective-", "reduce-scatter"].iter().any(|prefix| opcode.contains(prefix))
}

fn plain_kernels(instruction: &Instruction) -> Option<usize> {
    match (&*instruction.opcode, &*instruction.fusion_kind) {
        ("parameter" | "constant" | "tuple" | "get-tuple-element" | "bitcast", _) => Some(0),
        ("copy", _) | ("fusion", "kLoop") => Some(1),
        _ => None,
    }
}

fn shapes(role: &str, protos: &[ShapeProto]) -> Result<Vec<Arc<Shape>>> {
    let convert = |(index, proto): (usize, &ShapeProto)| {
        let Some(element) = types::from_primitive(proto.element) else {
            let what =
                if proto.element == TUPLE { "is a tuple" } else { "has an unsupported type" };
            return Err(Error::Argument(format!("{role} {index} of the program {what}")));
        };
        require!(
            !proto.dynamic.contains(&true),
            "{role} {index} of the program has a dynamic size"
        );
        Ok(Arc::new(Shape::new(element, &proto.dims)?))
    };
    protos.iter().enumerate().map(convert).collect()
}
