//! Follows a plan's programs as the executor would, and checks what each instruction touches.

use super::memory::{Location, Lock, Memory, Violation, require};
use crate::base::Task;
use crate::plan::call::Plan;
use crate::plan::express::{self, At, Express, Op};
use crate::plan::extent::{Address, Base, Edge, Extent, OUTPUT, SLOTS, Sizes, Tile, VIEWS};
use crate::plan::program::{Instruction, LONG_BYTES, Message, Pass, Program, Ways};
use crate::plan::setting::Setting;
use allfold_transport::{MAX_ALIGN, MAX_FAN, Rank};
use std::ops::Range;

/// Checks the first piece of `task`'s plan and the last two. The last piece may be short, and the
/// piece before it is the last that may be full.
///
/// # Panics
///
/// If a program breaks a rule, which is a bug in the planner.
pub(in crate::plan) fn validated(mut plan: Plan, task: &Task<'_>, setting: &Setting) -> Plan {
    if let Err((violation, location)) = check_plan(&mut plan, task, setting) {
        let (call, rank, size) = (plan.signature, setting.rank, setting.size);
        panic!("allfold has a bug: rank {rank} of {size}, {call}, {location}: {violation}");
    }
    plan
}

/// Checks a plan that is sized for `task`. An error also says where the violation is.
pub(super) fn check_plan(
    plan: &mut Plan,
    task: &Task<'_>,
    &Setting { rank, size, .. }: &Setting,
) -> Result<(), (Violation, String)> {
    if let Some(express) = &plan.express {
        let (program, memory) = (expand(express), &mut Memory::new(task, plan, (rank, size)));
        memory.start_run(plan, 0);
        check_run((&program, 0..program.instructions.len()), task, memory, None)
            .map_err(|(violation, at)| (violation, format!("express program, {at}")))?;
    }
    let pieces = plan.layout.pieces();
    // The first piece comes last, which leaves the plan at that piece.
    for piece in (pieces.saturating_sub(2).max(1)..pieces).chain([0]) {
        let memory = &mut Memory::new(task, plan, (rank, size));
        // In a pipeline too, each piece takes the program's instructions in their order.
        for phase in 0..plan.phases {
            let (instructions, shift) = (plan.instructions_of(phase), plan.select(piece));
            let run = phase * pieces + piece;
            memory.start_run(plan, shift);
            check_run((&plan.program, instructions), task, memory, plan.stride_after(run))
                .map_err(|(violation, at)| (violation, format!("run {run}, {at}")))?;
        }
    }
    Ok(())
}

/// The instructions that do what the executor does for `express`.
fn expand(Express { ops, .. }: &Express) -> Program {
    let mut edges = vec![0];
    let mut edge = |value| {
        let known = edges.iter().position(|&known| known == value);
        known.unwrap_or_else(|| (edges.len(), edges.push(value)).0) as Edge
    };
    let at = |At { base, offset }| Address::fixed(base, offset);
    let tile = |end| Tile { start: 0, end, most: usize::MAX };
    let sent = |express::Message { tag, .. }, end| Message {
        tag,
        len: Extent { start: 0, end, width: 1 },
    };
    let may_stream = false;
    let instruction = |op: &Op| match *op {
        Op::Expect { message, writer } => {
            Instruction::Expect { message: sent(message, edge(message.len)), writer, landing: None }
        }
        Op::Send { message, from, .. } => {
            let (message, ways) = (sent(message, edge(message.len)), Ways::default());
            Instruction::Send { message, readers: 0..0, from: at(from), index: 0, ways }
        }
        Op::Reserve { message, slot, .. } => Instruction::Reserve {
            message: sent(message, edge(message.len)),
            readers: 0..0,
            slot,
            is_reply: false,
        },
        Op::Post { message, .. } => {
            Instruction::Post { message: sent(message, edge(message.len)), readers: 0..0 }
        }
        Op::Receive { message, writer, view } => {
            Instruction::Receive { message: sent(message, edge(message.len)), writer, view }
        }
        Op::Copy { from, to, len } => Instruction::Copy {
            from: at(from),
            to: at(to),
            tile: tile(edge(len)),
            width: 1,
            may_stream,
        },
        Op::Fold { inputs, output, pass } => {
            let allfold_kernels::Pass { count, first, arity, partials, finish, .. } = pass;
            let (inputs, output, tile, first) =
                (inputs.map(at), at(output), tile(edge(count)), edge(first));
            Instruction::Fold(Pass {
                inputs,
                output,
                tile,
                first,
                arity,
                partials,
                may_stream,
                finish,
            })
        }
        Op::Release { next } => Instruction::Release { next, confirms: false },
    };
    let instructions = ops.iter().map(instruction).collect();
    Program { instructions, edges, ..Program::default() }
}

/// `stride` is the distance to the next run's input, if the executor may fill that run's slots.
fn check_run<'a>(
    (program, mut instructions): (&Program, Range<usize>),
    task: &'a Task<'a>,
    memory: &mut Memory<'a>,
    stride: Option<usize>,
) -> Result<(), (Violation, String)> {
    let (slots, writers, landings) = ([None; MAX_FAN], [None; MAX_FAN], Vec::new());
    let sizes = program.sizes(0);
    let mut checker = Checker {
        task,
        memory,
        program,
        sizes,
        stride,
        slots,
        writers,
        landings,
        replies: Vec::new(),
    };
    while let Some(index) = instructions.next() {
        let instruction = &program.instructions[index];
        (checker.check(instruction))
            .map_err(|violation| (violation, format!("instruction {index}, {instruction:?}")))?;
        match *instruction {
            Instruction::Repeat { tile, body } if checker.sizes.has_next(tile) => {
                checker.sizes.done += tile.most;
                instructions.start = index - body;
            }
            Instruction::Repeat { .. } => checker.sizes.done = 0,
            _ => {}
        }
    }
    let at_the_end = |found| (found, "the end".into());
    require(checker.replies.is_empty(), Violation::WrongReply).map_err(at_the_end)?;
    require(memory.locks.is_empty(), Violation::InUse).map_err(at_the_end)
}

struct Checker<'a, 'm> {
    task: &'a Task<'a>,
    memory: &'m mut Memory<'a>,
    program: &'m Program,
    sizes: Sizes<'m>,
    stride: Option<usize>,
    /// The message of each slot that is reserved.
    slots: [Option<Message>; MAX_FAN],
    /// The writer of each view that is held.
    writers: [Option<Rank>; MAX_FAN],
    /// Where the transport may deliver this round's messages, by writer.
    landings: Vec<(Rank, Location)>,
    replies: Vec<Reply>,
}

/// A reply that has not been posted.
#[derive(Clone, Copy)]
struct Reply {
    message: Message,
    peer: Rank,
    /// The index of its `Send`. `None` if its fold writes straight into the slot.
    index: Option<u8>,
    /// The output of the reply's fold, once that has run.
    result: Option<Location>,
}

impl Checker<'_, '_> {
    fn at(&self, address: Address) -> Location {
        Location { base: address.base, offset: self.sizes.offset(address) }
    }

    fn check(&mut self, instruction: &Instruction) -> Result<(), Violation> {
        let sizes = self.sizes;
        let len = |message: Message| sizes.bytes(message.len);
        self.follow_reply(instruction)?;
        match *instruction {
            Instruction::Expect { message, writer, landing: Some(landing) } if len(message) > 0 => {
                let span = self.memory.writable(self.at(landing), len(message))?;
                self.memory.lock(Lock::Landing(writer), span);
                self.landings.push((writer, self.at(landing)));
            }
            Instruction::Send { message, from, ways, .. } => {
                let lock = match ways.is_near && len(message) >= LONG_BYTES {
                    true => ways.may_lend.then_some(Lock::Loan),
                    false => ways.is_direct.then_some(Lock::Send),
                };
                self.send(self.at(from), len(message), lock)?;
            }
            Instruction::FillAhead { message, from, .. } => {
                self.send(self.at(from).plus(self.stride.unwrap_or(0)), len(message), None)?;
            }
            Instruction::Reserve { message, slot, .. } => {
                self.slots[usize::from(slot - SLOTS)] = Some(message);
                self.memory.hold(slot, Some(len(message)));
            }
            Instruction::Post { message, .. } => {
                let index = self.slots.iter().position(|&slot| slot == Some(message));
                let index = index.ok_or(Violation::NotHeld)?;
                let base = SLOTS + index as Base;
                self.memory.read(Location { base, offset: 0 }, len(message))?;
                self.memory.hold(base, None);
                self.slots[index] = None;
            }
            Instruction::Receive { message, writer, view }
            | Instruction::ReceiveRest { message, writer, view } => {
                self.receive(len(message), writer, view, usize::MAX)?;
            }
            Instruction::ReceivePart { message, writer, from, tile } => {
                let bytes = self.program.bytes_awaited(from, tile, sizes.done);
                if bytes > 0 {
                    self.receive(len(message), writer, from.base, bytes)?;
                }
            }
            Instruction::ReceiveAny { ref among, view } => {
                // Any of the messages may be the one that arrives, so the shortest must suffice.
                let awaited = self.program.awaited[among.clone()].iter();
                let shortest = awaited.min_by_key(|&&(message, _)| len(message));
                let &(message, writer) = shortest.ok_or(Violation::NotHeld)?;
                self.receive(len(message), writer, view, usize::MAX)?;
            }
            Instruction::Copy { from, to, tile, width, .. } if sizes.count(tile) > 0 => {
                self.copy(self.at(from), self.at(to), sizes.count(tile) * width as usize)?;
            }
            Instruction::Fold(ref pass) if sizes.count(pass.tile) > 0 => self.fold(pass)?,
            Instruction::Release { .. } => {
                for (view, writer) in (VIEWS..).zip(&mut self.writers) {
                    if writer.take().is_some() {
                        self.memory.hold(view, None);
                    }
                }
                self.memory.unlock(&[Lock::Landed]);
                self.landings.clear();
            }
            Instruction::Reclaim => self.memory.unlock(&[Lock::Send, Lock::Loan]),
            Instruction::ReclaimLoans => self.memory.unlock(&[Lock::Loan]),
            // These touch no memory of the call.
            Instruction::Expect { .. }
            | Instruction::Copy { .. }
            | Instruction::Fold(_)
            | Instruction::ReserveReply { .. }
            | Instruction::CatchUp
            | Instruction::Repeat { .. } => {}
        }
        Ok(())
    }

    /// Checks that a `ReserveReply` puts the same bytes in its message as the `Send` would.
    fn follow_reply(&mut self, instruction: &Instruction) -> Result<(), Violation> {
        let is_right = match *instruction {
            Instruction::Fold(_) => true,
            _ if self.replies.last().is_some_and(|reply| reply.result.is_none()) => false,
            Instruction::ReserveReply { message, peer, index } => {
                let is_long = self.sizes.bytes(message.len) >= LONG_BYTES;
                self.replies.extend(is_long.then_some(Reply {
                    message,
                    peer,
                    index: Some(index),
                    result: None,
                }));
                true
            }
            Instruction::Reserve { message, ref readers, is_reply: true, .. } => {
                let peer = self.program.readers[readers.start];
                let is_empty = self.sizes.bytes(message.len) == 0;
                self.replies.extend((!is_empty).then_some(Reply {
                    message,
                    peer,
                    index: None,
                    result: None,
                }));
                readers.len() == 1
            }
            Instruction::Send { message, ref readers, from, index, ways } => {
                let (from, readers) = (self.at(from), &self.program.readers[readers.clone()]);
                self.memory.unlock(&[Lock::Replied(index)]);
                self.replies.extract_if(.., |reply| reply.index == Some(index)).all(|reply| {
                    (message, Some(from), readers) == (reply.message, reply.result, &[reply.peer])
                        && ways.is_near
                })
            }
            _ => true,
        };
        require(is_right, Violation::WrongReply)
    }

    /// Checks that the fold of `reply` can overwrite the peer's view, which nothing may read afterwards.
    fn overwrite_view(
        &mut self,
        reply: Reply,
        pass: &Pass,
        (to, bytes): (Location, usize),
    ) -> Result<(), Violation> {
        let view = self.writers.iter().position(|&writer| writer == Some(reply.peer));
        let view = Location { base: VIEWS + view.ok_or(Violation::WrongReply)? as Base, offset: 0 };
        let reads_view = (0..usize::from(pass.arity)).any(|index| {
            self.operand(pass, pass.inputs[index], pass.partials >> index & 1 == 1)
                == Ok((view, bytes))
        });
        require(reads_view && bytes == self.sizes.bytes(reply.message.len), Violation::WrongReply)?;
        self.memory.hold(view.base, None);
        let Some(index) = reply.index else {
            let may_overwrite =
                self.task.kernel.may_overwrite_left() || pass.inputs[0].base != view.base;
            return require(may_overwrite, Violation::Overlap);
        };
        self.memory.lock(Lock::Replied(index), self.memory.writable(to, bytes)?);
        self.replies.push(Reply { result: Some(to), ..reply });
        Ok(())
    }

    /// With a `lock`, the transport goes on reading the bytes after the instruction.
    fn send(&mut self, from: Location, len: usize, lock: Option<Lock>) -> Result<(), Violation> {
        // An empty message may have any address.
        if len > 0 {
            let span = self.memory.read(from, len)?;
            lock.into_iter().for_each(|lock| self.memory.lock(lock, span.clone()));
        }
        Ok(())
    }

    /// Receives the first `bytes` of a message of `len` bytes.
    fn receive(
        &mut self,
        len: usize,
        writer: Rank,
        view: Base,
        bytes: usize,
    ) -> Result<(), Violation> {
        self.writers[usize::from(view - VIEWS)] = Some(writer);
        self.memory.hold(view, Some(len));
        for (lock, _) in &mut self.memory.locks {
            if *lock == Lock::Landing(writer) && bytes >= len {
                *lock = Lock::Landed;
            }
        }
        self.memory.initialise(Location { base: view, offset: 0 }, bytes.min(len))
    }

    fn copy(&mut self, from: Location, to: Location, len: usize) -> Result<(), Violation> {
        let source = self.memory.read(from, len)?;
        // A message's own copy is the one write that its landing allows. The executor skips that
        // copy if the message has been delivered there.
        let writer = from.base.checked_sub(VIEWS).and_then(|view| self.writers[usize::from(view)]);
        let mut landings = self.landings.iter().filter(|(other, _)| Some(*other) == writer);
        if !landings.any(|(_, landing)| landing.plus(from.offset) == to) {
            let target = self.memory.writable(to, len)?;
            require(target == source || !target.overlaps(&source), Violation::Overlap)?;
        }
        self.memory.initialise(to, len)
    }

    /// Checks the conditions of [`allfold_kernels::Kernel::run`].
    fn fold(&mut self, pass: &Pass) -> Result<(), Violation> {
        let (kernel, arity) = (self.task.kernel, usize::from(pass.arity));
        require((1..=kernel.max_inputs()).contains(&arity), Violation::Operands)?;
        let (to, output_bytes) = self.operand(pass, pass.output, pass.finish == 0)?;
        let output = self.memory.writable(to, output_bytes)?;
        for (index, &address) in pass.inputs[..arity].iter().enumerate() {
            let (from, bytes) = self.operand(pass, address, pass.partials >> index & 1 == 1)?;
            let input = self.memory.read(from, bytes)?;
            let may_be_output = kernel.may_overwrite_left() || (index, arity) != (0, 2);
            let is_safe = may_be_output && input == output || !input.overlaps(&output);
            require(is_safe, Violation::Overlap)?;
        }
        // A list of operators is indexed by position, even if no operand is in a caller's buffer.
        let end = self.memory.shift + self.sizes.position(pass.first) + self.sizes.count(pass.tile);
        require(end <= self.task.count, Violation::Operands)?;
        if let Some(reply) = self.replies.pop_if(|reply| reply.result.is_none()) {
            self.overwrite_view(reply, pass, (to, output_bytes))?;
        }
        self.memory.initialise(to, output_bytes)
    }

    /// Checks where an operand of `pass` starts, and returns that location and the operand's length.
    fn operand(
        &self,
        pass: &Pass,
        address: Address,
        is_partial: bool,
    ) -> Result<(Location, usize), Violation> {
        let (kernel, at) = (self.task.kernel, self.at(address));
        let width = if is_partial { kernel.partial_size() } else { kernel.element_size() };
        // Every base is aligned at least this well, if the kernel needs alignment at all.
        let align = 1 << (width | MAX_ALIGN).trailing_zeros();
        require(at.offset.is_multiple_of(align), Violation::Operands)?;
        // The caller's buffers hold plain elements, each at its own position.
        let is_element = !(is_partial && kernel.finishes())
            && at.offset == self.sizes.position(pass.first) * width;
        require(at.base > OUTPUT || is_element, Violation::Operands)?;
        Ok((at, self.sizes.count(pass.tile) * width))
    }
}
