//! The shortest programs in a form that needs no interpreter.
//!
//! A small call among a few ranks takes little more than a cache line's trip from core to core.
//! Stepping through its four instructions would take as long again.

use super::program::{Address, INPUT, Instruction, LONG_BYTES, Message, OUTPUT, Program, VIEWS};
use allfold_kernels::Pass;
use allfold_transport::Rank;
use std::ptr;

/// One round of one lane, in which a part of the input may be sent. The output may then get a copy of a
/// message or of a part of the input, or a fold of those.
#[derive(Debug)]
pub(crate) struct Express {
    /// The length of every message.
    pub(crate) len: usize,
    /// Empty if nothing is sent.
    pub(crate) readers: Box<[Rank]>,
    /// Where in the input the message starts, and where the operand does.
    pub(crate) sent_at: usize,
    pub(crate) own_at: usize,
    /// Who sends a message, and which of the pass's operands it is.
    pub(crate) writers: Box<[(Rank, usize)]>,
    /// Which operand the input is, or one beyond the arity.
    pub(crate) own: usize,
    /// Its pointers are set for each call. Its arity is 0 if there is no output, and 1 for a copy of
    /// `len` bytes.
    pub(crate) pass: Pass,
}

// SAFETY: the pass's pointers are followed only during the call that has just set them.
unsafe impl Send for Express {}

impl Express {
    /// `None` if `program` does anything else. The caller's output starts at `output_start` of the vector.
    pub(super) fn of(program: &Program, output_start: usize) -> Option<Self> {
        let output = Address { base: OUTPUT, offset: output_start };
        let [rest @ .., Instruction::Release { next: 1 }] = &program.instructions[..] else {
            return None;
        };
        let len = rest.iter().find_map(|instruction| match instruction {
            Instruction::Stage { message, .. } | Instruction::Receive { message, .. } => {
                Some(message.len).filter(|&len| len < LONG_BYTES)
            }
            _ => None,
        })?;
        let (readers, sent_at, rest) = match rest {
            [Instruction::Stage { message, from, readers }, rest @ ..]
                if message.len == len && (len == 0 || from.base == INPUT) =>
            {
                (&program.readers[readers.clone()], if len == 0 { 0 } else { from.offset }, rest)
            }
            _ => (&[][..], 0, rest),
        };
        let (pass, rest) = match rest {
            [rest @ .., Instruction::Fold(pass)] if pass.output == output && pass.arity > 1 => {
                (*pass, rest)
            }
            &[ref rest @ .., Instruction::Copy { from, to, len: copied, .. }]
                if to == output && copied == len =>
            {
                (super::program::Pass { inputs: [from; 4], arity: 1, ..Default::default() }, rest)
            }
            _ => (Default::default(), rest),
        };

        // Without a pass, as in a barrier, it does not matter where a pointer is put.
        let operands = &pass.inputs[..pass.arity.into()];
        let operand = |base| {
            let found = operands.iter().position(|&operand| operand == Address { base, offset: 0 });
            found.or(operands.is_empty().then_some(0))
        };
        let writer = |instruction: &Instruction| match *instruction {
            Instruction::Receive { message: Message { len: theirs, .. }, writer, view } => {
                operand(view).filter(|_| theirs == len && view >= VIEWS).map(|at| (writer, at))
            }
            _ => None,
        };
        let writers: Box<[_]> = rest.iter().map(writer).collect::<Option<_>>()?;
        let own = operands.iter().position(|operand| operand.base == INPUT);
        if !operands.is_empty() && operands.len() != writers.len() + usize::from(own.is_some()) {
            return None;
        }
        Some(Self {
            len,
            readers: readers.into(),
            sent_at,
            own_at: own.map_or(0, |own| operands[own].offset),
            // Where there are four operands and it is none of them, a view takes its place.
            own: own.unwrap_or(3),
            pass: pass.at([ptr::null(); 4], ptr::null_mut(), 0),
            writers,
        })
    }
}
