//! What is written is read back, and no cut or damaged file passes for a whole one.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use hrr_format::*;
use tempfile::NamedTempFile;

fn begin(path: &Path) -> std::io::Result<Writer> {
    let process = Process {
        platform: Platform::Amd,
        command: vec!["./app".into()],
        pid: 1,
        started: 2,
        runtime_path: "/lib/runtime".into(),
        settings: Default::default(),
        hrr_version: "0".into(),
        origin: None,
    };
    Writer::begin(path, process)
}

fn end(path: &Path) -> std::io::Result<()> {
    seal(path, End { exit: Exit::Code(0), missed: Vec::new(), timeout: None })
}

/// Two threads take turns at 60 calls. Call n has the argument -n and a payload of n bytes.
fn sample() -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let writer = begin(file.path()).unwrap();
    let mut threads = [writer.thread(), writer.thread()];
    for n in 1..=60u8 {
        let log = &mut threads[usize::from(n % 3 == 0)];
        let function = writer.function(["even", "odd"][usize::from(n % 2)]).unwrap();
        log.enter(function, &[Value::Number(u64::from(n).wrapping_neg())]).unwrap();
        let payload = Some(writer.store(&vec![n; n.into()]).unwrap());
        let data = vec![Data::new(Flow::Upload, payload)];
        log.leave(&Outcome { data, ..Outcome::default() }, Moment::Return).unwrap();
    }
    drop(threads);
    drop(writer);
    end(file.path()).unwrap();
    file
}

fn packed(plain: NamedTempFile) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    pack(&Trace::open(plain.path()).unwrap(), &Omissions::default(), file.as_file()).unwrap();
    file
}

/// Reads a whole trace and checks that it is a prefix of [`sample`]. Returns the number of calls,
/// and whether the trace counts as complete and intact.
fn read_sample(path: &Path) -> Result<(u64, bool), Error> {
    let trace = Trace::open(path)?;
    trace.examine()?;
    let mut count = 0;
    for call in trace.calls() {
        let call = call?;
        count += 1;
        assert_eq!(call.number, count);
        assert_eq!(call.args, [Value::Number(count.wrapping_neg())]);
        assert_eq!(trace.functions()[call.function], ["even", "odd"][count as usize % 2]);
        for data in call.data() {
            assert_eq!(trace.read(data.payload.as_ref().unwrap())?, vec![count as u8; count as _]);
        }
    }
    Ok((count, !trace.is_cut_short() && trace.check_unused() == Ok(None)))
}

#[test]
fn threads_merge_in_order() {
    assert_eq!(read_sample(sample().path()).unwrap(), (60, true));
    assert_eq!(read_sample(packed(sample()).path()).unwrap(), (60, true));
}

#[test]
fn a_cut_at_any_length_leaves_a_prefix_and_shows() {
    [sample(), packed(sample())].into_iter().for_each(cut_at_every_length);
}

fn cut_at_every_length(file: NamedTempFile) {
    let len = file.as_file().metadata().unwrap().len();
    let mut longest = 60;
    for len in (0..len).rev() {
        file.as_file().set_len(len).unwrap();
        match read_sample(file.path()) {
            Ok((count, whole)) => {
                assert!(!whole && count <= longest, "cut at {len}");
                longest = count;
            }
            Err(error) => {
                assert!(matches!(error, Error::TruncatedHeader | Error::Empty) && longest == 0)
            }
        }
    }
}

#[test]
fn any_flipped_bit_shows_and_leaves_the_calls_before_it() {
    use std::os::unix::fs::FileExt;
    for file in [sample(), packed(sample())] {
        let (bytes, mut counts) = (std::fs::read(file.path()).unwrap(), BTreeSet::new());
        for (at, byte) in (0..).zip(bytes) {
            for flip in [1 << (at % 8), 0xFF] {
                file.as_file().write_all_at(&[byte ^ flip], at).unwrap();
                let (count, is_whole) = read_sample(file.path()).unwrap_or((0, false));
                assert!(!is_whole, "byte {at}");
                counts.insert(count);
            }
            file.as_file().write_all_at(&[byte], at).unwrap();
        }
        // The payloads of calls 1 to 31 are inline. Each later call has a chunk of its own.
        assert!((31..=60).all(|count| counts.contains(&count)), "{counts:?}");
    }
}

#[test]
fn a_live_trace_holds_the_call_in_flight() {
    let file = NamedTempFile::new().unwrap();
    let writer = begin(file.path()).unwrap();
    let (mut log, function) = (writer.thread(), writer.function("copy").unwrap());
    log.enter(function, &[]).unwrap();
    let bytes: Vec<u8> = (0..CHUNK * 2 + 5).map(|at| (at % CHUNK % 251) as u8).collect();
    let data = [(Flow::Upload, None), (Flow::Readback, Some(writer.store(&bytes).unwrap()))];
    let data = data.map(|(flow, payload)| Data::new(flow, payload)).into();
    log.leave(&Outcome { data, ..Outcome::default() }, Moment::Entry).unwrap();
    log.enter(function, &[Value::Bytes(vec![7; 5000])]).unwrap();

    let trace = Trace::open(file.path()).unwrap();
    let calls: Vec<_> = trace.calls().map(Result::unwrap).collect();
    assert_eq!(calls[0].data()[0].payload, None);
    assert_eq!(trace.read(calls[0].data()[1].payload.as_ref().unwrap()).unwrap(), bytes);
    assert_eq!(trace.stored_bytes(), CHUNK as u64 + 5, "the two equal chunks are stored once");
    assert_eq!((calls[1].args[0].bytes().len(), &calls[1].outcome), (5000, &None));
    assert!(trace.is_cut_short());
    assert_eq!(end(file.path()).unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(begin(file.path()).err().unwrap().kind(), ErrorKind::AlreadyExists);
}

#[test]
fn bare_calls_are_declined_at_the_end_of_a_segment_and_none_is_lost() {
    const CALLS: usize = 5000;
    let file = NamedTempFile::new().unwrap();
    let writer = begin(file.path()).unwrap();
    let (mut log, function) = (writer.thread(), writer.function("query").unwrap());
    let mut declined = 0;
    for _ in 0..CALLS {
        if !log.try_enter_bare(function) {
            declined += 1;
            log.enter(function, &[]).unwrap();
        }
        if !log.try_leave_bare() {
            log.leave(&Outcome::default(), Moment::Entry).unwrap();
        }
    }
    assert!((1..10).contains(&declined), "{declined}");
    // A reader checks the order numbers for gaps only in a truncated trace.
    drop(log);
    drop(writer);
    end(file.path()).unwrap();
    file.as_file().set_len(file.as_file().metadata().unwrap().len() - 8).unwrap();
    let trace = Trace::open(file.path()).unwrap();
    assert_eq!(trace.calls().filter(|call| call.as_ref().unwrap().succeeded()).count(), CALLS);
}

#[test]
fn a_call_that_takes_its_place_on_return_follows_those_that_overtook_it() {
    let file = NamedTempFile::new().unwrap();
    let writer = begin(file.path()).unwrap();
    let (mut slow, mut quick) = (writer.thread(), writer.thread());
    slow.enter(writer.function("allocate").unwrap(), &[]).unwrap();
    quick.enter(writer.function("free").unwrap(), &[]).unwrap();
    slow.leave(&Outcome::default(), Moment::Return).unwrap();
    quick.leave(&Outcome::default(), Moment::Entry).unwrap();
    let trace = Trace::open(file.path()).unwrap();
    let threads: Vec<_> = trace.calls().map(|call| call.unwrap().thread).collect();
    assert_eq!(threads, [2, 1]);
}
