//! The program of a short call, with its lengths and offsets worked out for one count.
//!
//! A short call takes little longer than a few cache-line transfers between cores. The interpreter's
//! arithmetic, and its cases for pieces, tiles and loans, would add a fifth to that time.

use super::extent::{Address, Base, Sizes};
use super::program::{self, Instruction, Program, Readers};
use allfold_transport::{MAX_FAN, Rank};
use std::ptr;

/// A base, plus `offset` bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct At {
    pub(crate) base: Base,
    pub(crate) offset: usize,
}

/// A message of `len` bytes. Its tag is relative to the call's first tag.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub(crate) tag: u64,
    pub(crate) len: usize,
}

/// The [`Instruction`] of the same name. Every message goes through a slot.
#[derive(Debug)]
#[repr(u8)]
pub(crate) enum Op {
    Expect {
        writer: Rank,
        message: Message,
    },
    Send {
        readers: Box<[Rank]>,
        from: At,
        message: Message,
    },
    Reserve {
        slot: Base,
        readers: Box<[Rank]>,
        message: Message,
    },
    Post {
        readers: Box<[Rank]>,
        message: Message,
    },
    Receive {
        view: Base,
        writer: Rank,
        message: Message,
    },
    Copy {
        from: At,
        to: At,
        len: usize,
    },
    /// Each call sets the pointers of `pass`.
    Fold {
        inputs: [At; 4],
        output: At,
        pass: allfold_kernels::Pass,
    },
    Release {
        next: u64,
    },
}

#[derive(Debug)]
pub(crate) struct Express {
    /// An op for each instruction of the program, with the same index.
    pub(crate) ops: Box<[Op]>,
    /// The tags of the first few messages that the rank sends after its first round.
    pub(crate) later_tags: Box<[u64]>,
    /// How much a call adds to the tags.
    pub(crate) tags: u64,
}

// SAFETY: the passes' pointers are followed only by the op that has just set them.
unsafe impl Send for Express {}

impl Express {
    /// `None` if an instruction has no op. `program` must be that of a short layout. The result
    /// still has to be [resized](Self::resize).
    pub(super) fn of(program: &Program, tags: u64) -> Option<Self> {
        let at = |Address { base, .. }| At { base, offset: 0 };
        let sent = |program::Message { tag, .. }| Message { tag, len: 0 };
        let ranks = |readers: Readers| program.readers[readers].into();
        let op = |instruction: &Instruction| {
            Some(match instruction.clone() {
                Instruction::Expect { message, writer, landing: None } => {
                    Op::Expect { message: sent(message), writer }
                }
                Instruction::Send { message, readers, from, .. } => {
                    Op::Send { message: sent(message), readers: ranks(readers), from: at(from) }
                }
                Instruction::Reserve { message, readers, slot, is_reply: false } => {
                    Op::Reserve { message: sent(message), readers: ranks(readers), slot }
                }
                Instruction::Post { message, readers } => {
                    Op::Post { message: sent(message), readers: ranks(readers) }
                }
                Instruction::Receive { message, writer, view } => {
                    Op::Receive { message: sent(message), writer, view }
                }
                Instruction::Copy { from, to, .. } => {
                    Op::Copy { from: at(from), to: at(to), len: 0 }
                }
                Instruction::Fold(program::Pass {
                    inputs,
                    output,
                    arity,
                    partials,
                    finish,
                    ..
                }) => {
                    let pass = allfold_kernels::Pass {
                        inputs: [ptr::null(); 4],
                        output: ptr::null_mut(),
                        count: 0,
                        first: 0,
                        arity,
                        partials,
                        stream: false,
                        finish,
                    };
                    Op::Fold { inputs: inputs.map(at), output: at(output), pass }
                }
                Instruction::Release { next, confirms: false } => Op::Release { next },
                _ => return None,
            })
        };
        let ops: Box<_> = program.instructions.iter().map(op).collect::<Option<_>>()?;
        let later = ops.iter().skip_while(|op| !matches!(op, Op::Release { .. }));
        let later_tags = later.filter_map(|op| match op {
            Op::Send { message, .. } | Op::Post { message, .. } => Some(message.tag),
            _ => None,
        });
        Some(Self { later_tags: later_tags.take(MAX_FAN).collect(), ops, tags })
    }

    /// Takes the lengths and offsets from the current edges of `program`, whose ops these are.
    #[inline]
    pub(super) fn resize(&mut self, program: &Program) {
        let sizes = program.sizes(0);
        for (op, instruction) in self.ops.iter_mut().zip(&program.instructions) {
            op.resize(instruction, sizes);
        }
    }
}

impl Op {
    #[inline(always)]
    fn resize(&mut self, instruction: &Instruction, sizes: Sizes<'_>) {
        use Instruction as I;
        match (self, instruction) {
            (Self::Send { message, from, .. }, I::Send { message: of, from: address, .. }) => {
                (message.len, from.offset) = (sizes.bytes(of.len), sizes.offset(*address));
            }
            (Self::Expect { message, .. }, I::Expect { message: of, .. })
            | (Self::Reserve { message, .. }, I::Reserve { message: of, .. })
            | (Self::Post { message, .. }, I::Post { message: of, .. })
            | (Self::Receive { message, .. }, I::Receive { message: of, .. }) => {
                message.len = sizes.bytes(of.len);
            }
            (
                Self::Copy { from, to, len },
                I::Copy { from: source, to: target, tile, width, .. },
            ) => {
                (from.offset, to.offset) = (sizes.offset(*source), sizes.offset(*target));
                *len = sizes.count(*tile) * *width as usize;
            }
            (Self::Fold { inputs, output, pass }, I::Fold(of)) => {
                for (input, &address) in inputs.iter_mut().zip(&of.inputs).take(of.arity.into()) {
                    input.offset = sizes.offset(address);
                }
                output.offset = sizes.offset(of.output);
                (pass.count, pass.first) = (sizes.count(of.tile), sizes.position(of.first));
            }
            _ => {}
        }
    }
}
