//! A collective, a send or a receive, and the memory that it reads and writes on one rank.

use std::ops::Range;

use crate::call::Invocation;
use crate::spec::names::DATA_TYPES;
use crate::spec::{Element, Pattern, Step};

/// The host address in the records of what a rank sent and received. No program has memory there.
/// Inside a graph, the number of the node is added to it.
pub const PEER_ADDRESS: u64 = 8192;
/// What a call returns if its communicator does not block, and it has yet to queue its work.
pub const IN_PROGRESS: i32 = 7;

/// A rank's place in a communicator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// The same on all ranks of the communicator, and on no others. 0 if it is not known.
    pub id: u64,
    pub rank: u32,
    pub size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub pattern: Pattern,
    pub communicator: u64,
    pub stream: u64,
    /// The elements that go to one rank, or come from one. For a join, the ranks.
    pub count: u64,
    /// `None` for a type that is newer than the table.
    pub element: Option<Element>,
    pub reduction: u32,
    /// The root or the peer.
    pub other: u32,
    send: u64,
    receive: u64,
    bias: Option<u64>,
    /// Where the program has the counts and the offsets of each side, if they vary by rank.
    lists: [[u64; 2]; 2],
}

/// The memory of one operation on one rank.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exchange {
    pub sent: Vec<Range<u64>>,
    pub received: Vec<Range<u64>>,
}

impl Invocation<'_> {
    pub fn operation(&self) -> Option<Operation> {
        let pattern = match self.function.step()? {
            Step::Operates(pattern) => pattern,
            Step::Joins => Pattern::Join,
            _ => return None,
        };
        let find = |name| self.named(name).map(|it| it.value.number());
        let either = |name, other| find(name).or(find(other)).unwrap_or(0);
        let number = |name| find(name).unwrap_or(0);
        Some(Operation {
            pattern,
            communicator: number("comm"),
            stream: self.stream(number("stream")),
            count: either("count", "size"),
            element: find("element").and_then(|it| DATA_TYPES.get(it as usize).copied()),
            reduction: number("reduction") as u32,
            other: either("root", "peer") as u32,
            send: either("send", "buffer"),
            receive: either("receive", "buffer"),
            bias: find("bias"),
            lists: [["send_counts", "send_offsets"], ["receive_counts", "receive_offsets"]]
                .map(|names| names.map(number)),
        })
    }
}

impl Operation {
    /// `word_at` reads the program's memory, for counts that vary by rank. `None` if it cannot, or
    /// if the type is not known.
    pub fn exchange(
        &self,
        Membership { rank, size, .. }: Membership,
        word_at: impl Fn(u64) -> Option<u64>,
    ) -> Option<Exchange> {
        use Pattern::*;
        if matches!(self.pattern, Split | Join) {
            return Some(Exchange::default());
        }
        let (width, size) = (self.element?.width() as u64, u64::from(size));
        let span = |start: u64, elements: u64| {
            Some(start..start.checked_add(elements.checked_mul(width)?)?)
        };
        let at_root = |parts| if rank == self.other { parts } else { 0 };
        let [sent, received] = match self.pattern {
            AllReduce => [1, 1],
            Reduce => [1, at_root(1)],
            ReduceScatter => [size, 1],
            Broadcast => [at_root(1), 1],
            AllGather => [1, size],
            Gather => [1, at_root(size)],
            Scatter => [at_root(size), 1],
            AllToAll => [size, size],
            Send => [1, 0],
            Receive => [0, 1],
            AllToAllVaried | Split | Join => [0, 0],
        };
        let sent = span(self.send, self.count.checked_mul(sent)?)?;
        let received = span(self.receive, self.count.checked_mul(received)?)?;
        // A rank's own part is not written if it is in its place already.
        let part = self.count.checked_mul(width)?;
        let own = |of: &Range<u64>| of.start.saturating_add(part.saturating_mul(rank.into()));
        let received = match self.pattern {
            AllGather | Gather if !received.is_empty() && own(&received) == sent.start => {
                vec![received.start..sent.start, sent.end..received.end]
            }
            Broadcast if sent == received => Vec::new(),
            Scatter if !sent.is_empty() && own(&sent) == received.start => Vec::new(),
            _ => vec![received],
        };
        let mut exchange = Exchange { sent: vec![sent], received };
        if let Some(bias) = self.bias {
            exchange.sent.push(span(bias, self.count)?);
        }
        for at in (0..size).filter(|_| self.pattern == AllToAllVaried).map(|rank| 8 * rank) {
            let part = |base: u64, lists: [u64; 2]| {
                let [count, offset] = lists.map(|list| word_at(list.wrapping_add(at)));
                span(span(base, offset?)?.end, count?)
            };
            exchange.sent.push(part(self.send, self.lists[0])?);
            exchange.received.push(part(self.receive, self.lists[1])?);
        }
        exchange.sent.retain(|it| !it.is_empty());
        exchange.received.retain(|it| !it.is_empty());
        Some(exchange)
    }

    /// The one rank that a received byte came from. `None` if it is reduced from several.
    pub fn source(&self, address: u64) -> Option<u32> {
        use Pattern::*;
        let part = self.count.checked_mul(self.element?.width() as u64)?;
        match self.pattern {
            Broadcast | Scatter | Receive => Some(self.other),
            AllGather | Gather | AllToAll => {
                address.checked_sub(self.receive)?.checked_div(part)?.try_into().ok()
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use hrr_format::Value;

    use super::*;
    use crate::table::Function;

    /// The starts and the ends of what rank 1 of 3 sends and receives.
    fn ranges(name: &str, args: &[u64]) -> [Vec<(u64, u64)>; 2] {
        let args: Vec<_> = args.iter().copied().map(Value::Number).collect();
        let call =
            Invocation { function: Function::named(name).unwrap(), args: &args, outputs: &[] };
        let member = Membership { id: 1, rank: 1, size: 3 };
        let found = call.operation().unwrap().exchange(member, |at| Some(at / 8)).unwrap();
        [found.sent, found.received].map(|all| all.iter().map(|it| (it.start, it.end)).collect())
    }

    #[test]
    fn a_rank_sends_and_receives_its_own_share() {
        const F32: u64 = 7;
        let (one, all) = ((100, 108), (100, 124));
        for (name, args, sent, received) in [
            ("ncclAllReduce", &[100, 200, 2, F32][..], vec![one], vec![(200, 208)]),
            ("ncclReduce", &[100, 200, 2, F32, 0, 0], vec![one], vec![]),
            ("ncclReduce", &[100, 200, 2, F32, 0, 1], vec![one], vec![(200, 208)]),
            ("ncclReduceScatter", &[100, 200, 2, F32], vec![all], vec![(200, 208)]),
            ("ncclBcast", &[100, 2, F32, 0], vec![], vec![one]),
            ("ncclBcast", &[100, 2, F32, 1], vec![one], vec![]),
            ("ncclAllGather", &[200, 100, 2, F32], vec![(200, 208)], vec![all]),
            ("ncclAllGather", &[108, 100, 2, F32], vec![(108, 116)], vec![one, (116, 124)]),
            ("ncclGather", &[100, 0, 2, F32, 2], vec![one], vec![]),
            ("ncclScatter", &[100, 108, 2, F32, 1], vec![all], vec![]),
            ("ncclAlltoAll", &[100, 200, 2, F32], vec![all], vec![(200, 224)]),
            ("ncclRecv", &[100, 2, F32, 0], vec![], vec![one]),
            (
                "ncclAllToAllv",
                &[100, 0, 0, 200, 8, 16, F32],
                vec![(104, 108), (108, 116)],
                vec![(208, 212), (212, 220), (216, 228)],
            ),
        ] {
            assert_eq!(ranges(name, args), [sent, received], "{name} {args:?}");
        }
    }
}
