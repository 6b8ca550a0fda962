//! Runs a plan's instructions, piece by piece.

use super::copying::copy;
use super::executor::{Executor, PAUSED};
use super::stager::Transfer;
use super::tiles::fold_over;
use crate::plan::Plan;
use crate::plan::extent::{Address, BASES, Base, INPUT, OUTPUT, SCRATCH, Sizes, VIEWS};
use crate::plan::program::{Instruction, LONG_BYTES, Message, Pass, Ways};
use allfold_kernels::Kernel;
use allfold_transport::{Envelope, Poll, Rank, Stall, Transport};
use std::ptr::{self, NonNull};

/// What stays the same while a thread advances a call.
pub(super) struct Call {
    pub(super) signature: u64,
    pub(super) spins: u32,
    /// Reading the thread's floating-point mode takes as long as a short fold. The mode is therefore
    /// read once, while the first message is on its way.
    suits_float_mode: Option<bool>,
}

impl Call {
    #[inline(always)]
    pub(super) fn new(signature: u64, spins: u32) -> Self {
        Self { signature, spins, suits_float_mode: None }
    }

    #[inline(always)]
    pub(super) fn suits_float_mode(&mut self, kernel: &Kernel<'_>) -> bool {
        *self.suits_float_mode.get_or_insert_with(|| kernel.suits_float_mode())
    }
}

impl Executor {
    /// Runs until the call is complete, has [paused](PAUSED), or an instruction has stalled `spins` times in a row.
    ///
    /// # Safety
    ///
    /// `begin` was called with this `plan`, its promise still holds, and the call is not complete.
    #[inline(always)]
    pub(super) unsafe fn advance(
        &mut self,
        transport: &mut impl Transport,
        plan: &mut Plan,
        signature: u64,
        spins: u32,
    ) -> Poll<()> {
        // SAFETY: passed on from our caller.
        unsafe {
            match &mut plan.express {
                Some(express) => self.advance_express(transport, express, signature, spins),
                None => self.interpret(transport, plan, signature, spins),
            }
        }
    }

    /// # Safety
    ///
    /// As for `advance`.
    #[inline(never)]
    unsafe fn interpret(
        &mut self,
        transport: &mut impl Transport,
        plan: &mut Plan,
        signature: u64,
        spins: u32,
    ) -> Poll<()> {
        let mut call = Call::new(signature, spins);
        loop {
            let instructions = &plan.program.instructions[..self.instructions.end];
            let mut next = self.instructions.start;
            while let Some(instruction) = instructions.get(next) {
                // SAFETY: passed on from our caller.
                match unsafe { self.execute(transport, instruction, plan, &mut call) } {
                    Ok(back) => next = next + 1 - back,
                    Err(stall) => {
                        self.instructions.start = next;
                        return Err(stall);
                    }
                }
            }
            self.instructions.start = next;
            if self.run + 1 == plan.runs {
                break;
            }
            self.next_run(plan);
            if self.run.is_multiple_of(plan.runs_per_turn) {
                return Err(PAUSED);
            }
        }
        retry(spins, || transport.settle())?;
        transport.detach();
        self.tag = self.tag.wrapping_add(plan.tags_per_run * (1 + plan.runs_of_others as u64));
        Ok(())
    }

    #[inline(never)]
    fn next_run(&mut self, plan: &mut Plan) {
        let (tags, scratch) = plan.offsets_of(self.run);
        self.run += 1;
        let (next_tags, next_scratch) = plan.offsets_of(self.run);
        self.tag = self.tag.wrapping_add(next_tags.wrapping_sub(tags));
        let base = &mut self.bases[usize::from(SCRATCH)];
        *base = base.wrapping_sub(scratch).wrapping_add(next_scratch);
        let shift;
        (self.instructions, shift) = plan.turn_to(self.run);
        let bytes = shift.wrapping_sub(self.shift).wrapping_mul(self.kernel.element_size());
        (self.shift, self.stride) = (shift, plan.stride_after(self.run));
        for base in [INPUT, OUTPUT].map(usize::from) {
            self.bases[base] = self.bases[base].wrapping_add(bytes);
        }
    }

    #[inline(always)]
    fn at(&self, address: Address, sizes: Sizes<'_>) -> *mut u8 {
        self.bases[usize::from(address.base) % BASES].wrapping_add(sizes.offset(address))
    }

    #[inline(always)]
    pub(super) fn hold(&mut self, base: Base, start: NonNull<u8>) {
        self.bases[usize::from(base) % BASES] = start.as_ptr();
    }

    /// Returns how many instructions to go back from the next one.
    ///
    /// # Safety
    ///
    /// `instruction` is the program's next instruction. Its addresses then lie in the caller's buffers, in
    /// scratch, or in slots and views from earlier instructions. The verifier shows that for the schedule's
    /// blocks, and the layout maps the blocks into the lengths that `Task` has checked.
    /// Debug builds check the resulting offsets in `plan::validate`.
    #[inline(always)]
    unsafe fn execute(
        &mut self,
        transport: &mut impl Transport,
        instruction: &Instruction,
        plan: &Plan,
        call: &mut Call,
    ) -> Poll<usize> {
        let Call { signature, spins, .. } = *call;
        let (first_tag, program, sizes) = (self.tag, &plan.program, plan.program.sizes(self.done));
        let envelope = move |message: &Message| {
            Envelope::new(first_tag.wrapping_add(message.tag), signature, sizes.bytes(message.len))
        };
        match instruction {
            Instruction::Expect { message, .. }
            | Instruction::Send { message, .. }
            | Instruction::Receive { message, .. }
            | Instruction::ReceiveRest { message, .. }
                if plan.skips_empty_messages && envelope(message).len == 0 => {}
            Instruction::Expect { message, writer, landing } => {
                let message = envelope(message);
                let landing = landing.filter(|_| message.len > 0);
                let landing = landing.and_then(|address| NonNull::new(self.at(address, sizes)));
                // SAFETY: the resolver offers only attached memory that the step does not access.
                retry(spins, || unsafe { transport.expect(message, *writer, landing) })?;
            }
            Instruction::Send { message, readers, from, index, ways } => {
                let (message, from) = (envelope(message), self.at(*from, sizes));
                let readers = &program.readers[readers.clone()];
                if ways.is_near && message.len >= LONG_BYTES {
                    let send = LongSend { message, readers, from, bit: 1 << index };
                    // SAFETY: the source is in bounds. The resolver allows loans only from the caller's
                    // memory, and reclaims that memory before any step writes it.
                    unsafe { self.share(transport, plan, send, *ways, spins)? };
                } else if ways.is_direct && message.len > 0 {
                    // SAFETY: the resolver sends only from attached memory that the step does not write, and
                    // the step ends with a `Reclaim`. Other pieces in flight write other memory.
                    retry(spins, || unsafe { transport.send(message, readers, from) })?;
                } else {
                    let slot = retry(spins, || transport.reserve(message, readers))?;
                    // SAFETY: the source is in bounds, and the slot is as long and apart from it.
                    unsafe { copy(from, slot.as_ptr(), message.len) };
                    transport.post(message, readers);
                }
            }
            Instruction::Reserve { message, readers, slot, is_reply } => {
                let (message, readers) = (envelope(message), &program.readers[readers.clone()]);
                let start = match is_reply.then(|| transport.reserve_reply(message, readers[0])) {
                    Some(Some(view)) => view,
                    _ => retry(spins, || transport.reserve(message, readers))?,
                };
                self.hold(*slot, start);
            }
            Instruction::Post { message, readers } => {
                transport.post(envelope(message), &program.readers[readers.clone()]);
            }
            Instruction::Receive { message, writer, view } => {
                let message = envelope(message);
                call.suits_float_mode(&self.kernel);
                self.hold(*view, retry(spins, || transport.receive(message, *writer))?);
                // A writer that is ahead has posted the next piece, whose header then arrives during this piece.
                if self.run + 1 < plan.runs {
                    let tag = message.tag.wrapping_add(plan.tags_per_run);
                    transport.prefetch(Envelope::new(tag, signature, message.len), *writer);
                }
            }
            Instruction::ReceivePart { message, writer, from, tile } => {
                let bytes = program.bytes_awaited(*from, *tile, self.done);
                self.await_bytes(transport, (envelope(message), *writer), from.base, bytes, spins)?;
            }
            Instruction::ReceiveRest { message, writer, view } => {
                self.await_bytes(
                    transport,
                    (envelope(message), *writer),
                    *view,
                    usize::MAX,
                    spins,
                )?;
                self.arrived[usize::from(view - VIEWS)] = 0;
            }
            Instruction::ReceiveAny { among, view } => {
                let awaited = program.awaited[among.clone()].iter();
                let awaited = awaited.map(move |(message, writer)| (envelope(message), *writer));
                self.receive_any(transport, awaited, *view, spins)?;
            }
            Instruction::Copy { from, to, tile, width, may_stream } => {
                let len = sizes.count(*tile) * *width as usize;
                match (self.at(*from, sizes), self.at(*to, sizes)) {
                    // An in-place call's own block, or a message that has landed where it belongs.
                    (from, to) if from == to || len == 0 => {}
                    // SAFETY: both ranges are in bounds, and two ranges are either equal or disjoint.
                    (from, to) => unsafe {
                        self.copy(plan, Transfer { from, to, len }, *may_stream && plan.streams);
                    },
                }
            }
            Instruction::FillAhead { message, readers, from, index } => {
                let (message, readers) = (envelope(message), &program.readers[readers.clone()]);
                let send =
                    LongSend { message, readers, from: self.at(*from, sizes), bit: 1 << index };
                // SAFETY: this is the next piece's `Send`, whose input this piece does not write. No
                // instruction stalls between the folds and the `CatchUp`.
                unsafe { self.fill_ahead(transport, send, spins)? };
            }
            Instruction::CatchUp if self.stager.is_filling_ahead() => self.stager.catch_up(),
            Instruction::CatchUp => {}
            // SAFETY: passed on from our caller.
            Instruction::Fold(pass) => unsafe { self.fold(pass, sizes, plan, call) },
            Instruction::ReserveReply { message, peer, index }
                if envelope(message).len >= LONG_BYTES =>
            {
                self.reply = transport.reserve_reply(envelope(message), *peer);
                self.filled |= u32::from(self.reply.is_some()) << index;
            }
            Instruction::ReserveReply { .. } => {}
            Instruction::Repeat { tile, body } if sizes.has_next(*tile) => {
                self.done += tile.most;
                return Ok(body + 1);
            }
            Instruction::Repeat { .. } => self.done = 0,
            Instruction::Release { next, confirms } => {
                if *confirms {
                    transport.confirm()?;
                }
                transport.release(first_tag.wrapping_add(*next));
            }
            Instruction::Reclaim => retry(spins, || transport.reclaim())?,
            Instruction::ReclaimLoans if self.has_lent => {
                retry(spins, || transport.reclaim())?;
                self.has_lent = false;
            }
            Instruction::ReclaimLoans => {}
        }
        Ok(0)
    }

    /// # Safety
    ///
    /// As for [`ptr::copy_nonoverlapping`].
    #[inline(always)]
    unsafe fn copy(&self, plan: &Plan, Transfer { from, to, len }: Transfer, streams: bool) {
        let kernels = self.kernels;
        // SAFETY: passed on from our caller, for the transfer and for each of its parts.
        unsafe {
            let copy = move |from: *const u8, to, len| match streams {
                true => kernels.copy_streaming(from, to, len),
                false => from.copy_to_nonoverlapping(to, len),
            };
            match self.team_for(plan, len) {
                Some(team) => team.copy((from, to, len), copy),
                None => copy(from, to, len),
            }
        }
    }

    /// # Safety
    ///
    /// As for `execute`.
    #[inline(always)]
    unsafe fn fold(&mut self, pass: &Pass, sizes: Sizes<'_>, plan: &Plan, call: &mut Call) {
        let Pass { ref inputs, output, tile, first, arity, partials, may_stream, finish } = *pass;
        let count = sizes.count(tile);
        if count == 0 {
            return;
        }
        let input = |index: usize| self.at(inputs[index], sizes).cast_const();
        let (third, fourth) =
            if arity > 2 { (input(2), input(3)) } else { (ptr::null(), ptr::null()) };
        let pass = allfold_kernels::Pass {
            inputs: [input(0), input(1), third, fourth],
            output: self.at(output, sizes),
            count,
            first: self.shift + sizes.position(first),
            arity,
            partials,
            stream: may_stream && plan.streams,
            finish,
        };
        let views = || std::array::from_fn(|x| x < arity.into() && inputs[x].base >= VIEWS);
        // SAFETY: all operands are in bounds, and aligned if the kernel needs that. The output is
        // disjoint from the inputs or, in place, equal to an input that the kernel may overwrite.
        // A divided plan has no closure. A reply's slot is one of the inputs.
        unsafe {
            if let Some(slot) = self.reply.take() {
                return fold_over(&self.kernel, &pass, slot.as_ptr());
            }
            if let Some(team) = self.team_for(plan, count * self.kernel.element_size()) {
                return team.fold(&self.kernel, &pass);
            }
            match self.stager.is_filling_ahead() {
                true => self.stager.fold(&self.kernel, &pass, views()),
                false if call.suits_float_mode(&self.kernel) => self.kernel.dispatch(&pass),
                false => self.kernel.run(&pass),
            }
        }
    }

    /// Lends a long message, or has the stager copy it, unless a fold has filled its slot.
    ///
    /// # Safety
    ///
    /// The message can be read. With `may_lend`, the conditions of [`Transport::lend`] hold.
    #[inline(never)]
    unsafe fn share(
        &mut self,
        transport: &mut impl Transport,
        plan: &Plan,
        LongSend { message, readers, from, bit }: LongSend<'_>,
        Ways { may_lend, leaves_cache, .. }: Ways,
        spins: u32,
    ) -> Poll<()> {
        if self.filled & bit == 0 {
            // SAFETY: passed on from our caller.
            if may_lend && retry(spins, || unsafe { transport.lend(message, readers, from) })? {
                (self.staged, self.has_lent) = (self.staged & !bit, true);
                return Ok(());
            }
            let to = retry(spins, || transport.reserve(message, readers))?.as_ptr();
            // SAFETY: the source can be read, and the slot is as long and apart from it.
            unsafe {
                let transfer = Transfer { from, to, len: message.len };
                match self.team_for(plan, message.len) {
                    Some(_) => {
                        let (rest, streams) = self.stager.choose_stores(transfer, leaves_cache);
                        self.copy(plan, rest, streams);
                    }
                    None => self.stager.fill(transfer, leaves_cache),
                }
            }
        }
        (self.staged, self.filled) = (self.staged | bit, self.filled & !bit);
        transport.post(message, readers);
        Ok(())
    }

    /// Has the next folds fill the slot of `message`, with the next piece's bytes.
    ///
    /// # Safety
    ///
    /// The bytes one stride after `from` can be read and do not change until the stager has caught up.
    #[inline(never)]
    unsafe fn fill_ahead(
        &mut self,
        transport: &mut impl Transport,
        LongSend { message, readers, from, bit }: LongSend<'_>,
        spins: u32,
    ) -> Poll<()> {
        let was_staged = message.len >= LONG_BYTES && self.staged & bit != 0;
        if let Some(stride) = self.stride.filter(|_| was_staged && self.stager.streams()) {
            let to = retry(spins, || transport.reserve(message, readers))?.as_ptr();
            let from = from.wrapping_add(stride);
            // SAFETY: passed on from our caller. Streaming starts only in the folds.
            unsafe { self.stager.fill_ahead(Transfer { from, to, len: message.len }) };
            self.filled |= bit;
        }
        Ok(())
    }

    /// Waits for the first `bytes` of a message, unless an earlier instruction has.
    #[inline(never)]
    fn await_bytes(
        &mut self,
        transport: &mut impl Transport,
        (message, writer): (Envelope, Rank),
        view: Base,
        bytes: usize,
        spins: u32,
    ) -> Poll<()> {
        let index = usize::from(view - VIEWS);
        if bytes > self.arrived[index] {
            let is_whole = bytes >= message.len;
            let start = retry(spins, || match is_whole {
                true => transport.receive(message, writer),
                false => transport.receive_part(message, writer, bytes),
            })?;
            self.hold(view, start);
            self.arrived[index] = if is_whole { usize::MAX } else { bytes };
        }
        Ok(())
    }

    /// Receives one of the `awaited` messages that has not been taken yet.
    #[inline(never)]
    fn receive_any(
        &mut self,
        transport: &mut impl Transport,
        awaited: impl ExactSizeIterator<Item = (Envelope, Rank)> + Clone,
        view: Base,
        spins: u32,
    ) -> Poll<()> {
        let messages = awaited.len();
        let missing = awaited.enumerate().filter(|(index, _)| self.taken >> index & 1 == 0);
        let (index, start) = retry(spins, || {
            let mut attempts = (missing.clone())
                .map(|(index, (message, writer))| Ok((index, transport.receive(message, writer)?)));
            let is_decided = |attempt: &Poll<_>| !matches!(attempt, Err(Stall::Waiting(_)));
            match attempts.next().expect("each message has its instruction") {
                first if is_decided(&first) => first,
                first => attempts.find(is_decided).unwrap_or(first),
            }
        })?;
        self.hold(view, start);
        self.taken |= 1 << index;
        if self.taken.count_ones() as usize == messages {
            self.taken = 0;
        }
        Ok(())
    }
}

/// A long message to ranks that share memory with this one.
struct LongSend<'a> {
    message: Envelope,
    readers: &'a [Rank],
    from: *const u8,
    /// The message's bit in `staged` and `filled`.
    bit: u32,
}

#[inline(always)]
pub(super) fn retry<T>(mut spins: u32, mut attempt: impl FnMut() -> Poll<T>) -> Poll<T> {
    loop {
        match attempt() {
            Err(Stall::Waiting(_)) if spins > 0 => spins -= 1,
            outcome => return outcome,
        }
        std::hint::spin_loop();
    }
}
