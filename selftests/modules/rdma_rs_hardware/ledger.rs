// SPDX-License-Identifier: GPL-2.0

//! Checks that each buffer comes back once, in order and with the right bytes.

use crate::*;

const LEN: usize = 200;

/// What the adapter writes to a receive buffer while it destroys a dead queue pair.
const LAST_WRITE: u8 = 0xde;

/// Makes the last handler log the counts, which no command can ask for any more.
pub(crate) static UNLOADING: Count = Count::new();

/// The counts of all queue pairs of a scene.
#[derive(Default)]
pub(crate) struct Tally {
    qps: Count,
    owed: Count,
    received: Count,
    flushed: Count,
    last_writes: Count,
    faults: Count,
}

impl Tally {
    fn check(&self, holds: bool, fault: &str) {
        if !holds && self.faults.up() < 4 {
            pr_err!("fault: {fault}\n");
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_fmt(fmt!(
            "qps={} owed={} faults={} received={} flushed={} last_writes={}",
            self.qps,
            self.owed,
            self.faults,
            self.received,
            self.flushed,
            self.last_writes
        ))
    }
}

/// How a queue pair's handler behaves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Plain,
    /// Each buffer that succeeds is posted again.
    Busy,
    /// Each call takes so long that a second poller would overtake it.
    Slow,
    /// Several tasks post, so that nobody knows the order.
    Unordered,
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "plain" => Ok(Self::Plain),
            "slow" => Ok(Self::Slow),
            "unordered" => Ok(Self::Unordered),
            _ => Err(EINVAL),
        }
    }
}

pub(crate) struct Buffer {
    /// Its place in the order of posting.
    serial: u32,
    bytes: KVec<u8>,
}

impl SendBuffer for Buffer {
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        segments.push(&self.bytes)
    }
}

impl RecvBuffer for Buffer {
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        segments.push(&mut self.bytes)
    }
}

/// Every byte of a connection's message with this serial number.
fn filler(serial: u32) -> u8 {
    (serial % 127) as u8 + 1
}

#[derive(Default)]
struct Queue {
    posted: Count,
    returned: Count,
}

impl Queue {
    fn is_settled(&self) -> bool {
        self.posted.get() == self.returned.get()
    }
}

/// The counts of one queue pair.
struct Accounts {
    tally: Arc<Tally>,
    mode: Mode,
    sends: Queue,
    recvs: Queue,
}

impl Accounts {
    fn lend(
        &self,
        queue: &Queue,
        post: impl FnOnce(u32) -> Result<(), PostError<Buffer>>,
    ) -> Result {
        let serial = queue.posted.up();
        self.tally.owed.up();
        post(serial).map_err(|refused| {
            let same = refused.buffer.serial == serial;
            self.tally.check(same, "a refusal had another buffer");
            queue.posted.down();
            self.tally.owed.down();
            refused.error
        })
    }

    fn recv(&self, qp: &Qp<Ledger>, mut bytes: KVec<u8>) -> Result {
        bytes.fill(0);
        self.lend(&self.recvs, |serial| qp.post_recv(Buffer { serial, bytes }))
    }

    fn send(&self, qp: &Qp<Ledger>, mut bytes: KVec<u8>, immediate: bool) -> Result {
        self.lend(&self.sends, |serial| {
            bytes.fill(filler(serial));
            let request = SendRequest::new(Buffer { serial, bytes });
            qp.post_send(match immediate {
                true => request.immediate(serial),
                false => request,
            })
        })
    }

    /// Returns whether to post the buffer again.
    fn take_back(&self, queue: &Queue, buffer: &Buffer, completion: &Completion) -> bool {
        let (tally, busy) = (&self.tally, self.mode == Mode::Busy);
        let in_order = queue.returned.up() == buffer.serial;
        tally.check(in_order || self.mode == Mode::Unordered, "out of order");
        match completion.status() {
            Status::Success => {}
            Status::Flushed => _ = tally.flushed.up(),
            _ => tally.check(busy, "a request failed"),
        }
        if self.mode == Mode::Slow {
            udelay(Delta::from_micros(500));
        }
        tally.owed.down();
        busy && completion.is_ok()
    }
}

/// A queue pair's handler. It counts as open until this is dropped.
pub(crate) struct Ledger(Arc<Accounts>);

impl Handler for Ledger {
    type SendBuffer = Buffer;
    type RecvBuffer = Buffer;

    fn sent(&self, qp: &Qp<Self>, buffer: Buffer, completion: &Completion) {
        if self.0.take_back(&self.0.sends, &buffer, completion) {
            // A refusal ends the traffic, and is no fault.
            let _ = self.0.send(qp, buffer.bytes, false);
        }
    }

    fn received(&self, qp: &Qp<Self>, buffer: Buffer, completion: &Completion) {
        let (tally, serial) = (&self.0.tally, buffer.serial);
        if completion.is_ok() {
            tally.check(completion.byte_len() == LEN, "wrong length");
            tally.check(*buffer.bytes == [filler(serial); LEN], "wrong bytes");
            let number = completion.immediate();
            tally.check(number.is_none_or(|n| n == serial), "wrong immediate");
            tally.received.up();
        } else if buffer.bytes.first() == Some(&LAST_WRITE) {
            tally.last_writes.up();
        }
        if self.0.take_back(&self.0.recvs, &buffer, completion) {
            let _ = self.0.recv(qp, buffer.bytes);
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        let tally = &*self.0.tally;
        if tally.qps.down() == 1 && UNLOADING.get() > 0 {
            pr_info!("at last: {tally}\n");
        }
    }
}

/// A queue pair with its counts.
#[derive(Clone)]
pub(crate) struct Audited {
    pub(crate) qp: Qp<Ledger>,
    accounts: Arc<Accounts>,
}

impl Audited {
    pub(crate) fn new(
        tally: &Arc<Tally>,
        mode: Mode,
        create: impl FnOnce(Arc<Ledger>) -> Result<Qp<Ledger>>,
    ) -> Result<Self> {
        let accounts = Accounts {
            tally: tally.clone(),
            mode,
            sends: Queue::default(),
            recvs: Queue::default(),
        };
        let accounts = Arc::new(accounts, GFP_KERNEL)?;
        tally.qps.up();
        let qp = create(Arc::new(Ledger(accounts.clone()), GFP_KERNEL)?)?;
        Ok(Self { qp, accounts })
    }

    pub(crate) fn recv(&self, count: u32) -> Result {
        (0..count).try_for_each(|_| self.accounts.recv(&self.qp, zeros(LEN)?))
    }

    pub(crate) fn send(&self, count: u32, immediate: bool) -> Result {
        (0..count).try_for_each(|_| {
            let bytes = zeros(LEN)?;
            self.accounts.send(&self.qp, bytes, immediate)
        })
    }

    /// Returns whether every buffer is back.
    pub(crate) fn is_settled(&self) -> bool {
        self.accounts.sends.is_settled() && self.accounts.recvs.is_settled()
    }
}
