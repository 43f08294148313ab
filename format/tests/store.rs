//! Payloads outlive their process and are stored once, and damage to them is detected.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use hrr_format::*;
use tempfile::NamedTempFile;

/// Enough stored bytes for a trace to get staging slots.
const WARM: usize = 64 * CHUNK;
const BATCH: usize = 5 * CHUNK + 40_000;

fn begin(path: &Path) -> Writer {
    let process = Process {
        platform: Platform::Amd,
        command: Vec::new(),
        pid: 1,
        started: 2,
        runtime_path: String::new(),
        settings: Default::default(),
        hrr_version: "0".into(),
        origin: None,
    };
    Writer::begin(path, process).unwrap()
}

fn bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

fn copy(writer: &Writer, log: &mut ThreadLog, keep: Keep, bytes: &[u8]) {
    log.enter(writer.function("copy").unwrap(), &[]).unwrap();
    let payload = writer.store_from(bytes.len() as u64, keep, &|offset, into| {
        into.copy_from_slice(&bytes[offset as usize..][..into.len()]);
        true
    });
    let data = vec![Data::new(Flow::Upload, payload.unwrap())];
    log.leave(&Outcome { data, ..Outcome::default() }, Moment::Entry).unwrap();
}

fn payloads(trace: &Trace) -> Vec<Payload> {
    trace.calls().filter_map(|call| call.unwrap().data().first()?.payload.clone()).collect()
}

fn end(path: &Path) {
    // A child that another test has just forked may hold the file's lock until its `exec`.
    while let Err(error) =
        seal(path, End { exit: Exit::Code(0), missed: Vec::new(), timeout: None })
    {
        assert_eq!(error.kind(), std::io::ErrorKind::WouldBlock);
    }
}

/// The test runs itself as the child to be killed, which prints a line when each copy has returned.
#[test]
fn a_killed_writer_loses_no_returned_payload() {
    const CHILD: &str = "CHILD_TRACE";
    if let Some(path) = std::env::var_os(CHILD) {
        let writer = begin(path.as_ref());
        writer.store(&bytes(u64::MAX, WARM)).unwrap();
        let mut log = writer.thread();
        for seed in 0..200 {
            copy(&writer, &mut log, Keep::Staged, &bytes(seed, BATCH));
            eprintln!("returned");
        }
        return;
    }
    let mut staged = 0;
    for returned in 4..12 {
        let file = NamedTempFile::new().unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--nocapture", "a_killed_writer"])
            .env(CHILD, file.path())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        (0..returned).for_each(|_| assert_eq!(lines.next().unwrap().unwrap(), "returned"));
        child.kill().unwrap();
        child.wait().unwrap();
        let returned = returned + lines.count();
        for is_sealed in [false, true] {
            is_sealed.then(|| end(file.path()));
            let trace = Trace::open(file.path()).unwrap();
            trace.examine().unwrap();
            assert_eq!(
                (trace.damage(), trace.check_unused().ok()),
                (vec![], is_sealed.then_some(None))
            );
            let payloads = payloads(&trace);
            assert!(payloads.len() >= returned);
            for (seed, payload) in (0..).zip(&payloads) {
                assert!(trace.read(payload).unwrap() == bytes(seed, BATCH));
                // Only a staged chunk is copied when it is read. The others are borrowed from the
                // file.
                let copied = |chunk: &Result<_, _>| matches!(chunk, Ok(std::borrow::Cow::Owned(_)));
                let copies = trace.chunks(payload).filter(copied).count();
                assert!(!is_sealed || copies == 0);
                staged += copies;
            }
        }
    }
    println!("{staged} chunks were read from the staging area");
}

#[test]
fn a_buffer_that_changed_a_little_costs_a_little() {
    let file = NamedTempFile::new().unwrap();
    let (writer, mut buffer) = (begin(file.path()), bytes(0, WARM));
    let mut log = writer.thread();
    for round in 0..8 {
        buffer[round * CHUNK] ^= 1;
        copy(&writer, &mut log, Keep::Staged, &buffer);
    }
    copy(&writer, &mut log, Keep::Staged, &vec![0; WARM]);
    drop(log);
    drop(writer);
    let trace = Trace::open(file.path()).unwrap();
    assert_eq!(trace.stored_bytes(), (WARM + 8 * CHUNK) as u64);
    assert!(trace.file_size() < trace.stored_bytes() * 5 / 4);
    assert!(trace.read(&payloads(&trace)[7]).unwrap() == buffer);
}

#[test]
fn a_promise_is_no_payload_until_all_of_it_has_come() {
    let file = NamedTempFile::new().unwrap();
    let writer = begin(file.path());
    let (mut log, promise) = (writer.thread(), writer.promise(CHUNK as u64 + 4).unwrap());
    log.enter(writer.function("copy").unwrap(), &[]).unwrap();
    let data = vec![Data::new(Flow::Readback, Some(promise.payload()))];
    log.leave(&Outcome { data, ..Outcome::default() }, Moment::Entry).unwrap();
    let count = || payloads(&Trace::open(file.path()).unwrap()).len();
    assert_eq!(count(), 0);
    assert!(!writer.fulfil(&promise, Keep::Staged, &|offset, _| offset == 0).unwrap());
    assert_eq!(count(), 0);
    assert!(writer.fulfil(&promise, Keep::Staged, &|_, _| true).unwrap());
    assert_eq!(count(), 1);
}

#[test]
fn a_digest_matches_its_bytes_alone_and_shows_damage() {
    let (file, mut secret) = (NamedTempFile::new().unwrap(), bytes(0, BATCH));
    let writer = begin(file.path());
    copy(&writer, &mut writer.thread(), Keep::Digests, &secret);
    let trace = Trace::open(file.path()).unwrap();
    let payload = &payloads(&trace)[0];
    assert!(trace.file_size() < 10_000 && !trace.has_bytes(payload));
    assert!(matches!(trace.read(payload), Err(Error::NotKept)));
    assert!(trace.matches(payload, 0, &secret).unwrap());
    secret[CHUNK] ^= 1;
    assert!(!trace.matches(payload, 0, &secret).unwrap());
    assert!(trace.matches(payload, 2 * CHUNK as u64, &secret[2 * CHUNK..]).unwrap());

    let (hash, stored) = (blake3::hash(&secret[..CHUNK]), std::fs::read(file.path()).unwrap());
    let at = stored.windows(32).position(|window| window == hash.as_bytes()).unwrap();
    file.as_file().write_all_at(&[!stored[at]], at as u64).unwrap();
    assert!(matches!(trace.matches(payload, 0, &secret), Err(Error::Corrupt { .. })));
    trace.examine().unwrap();
    assert_eq!(trace.damage()[0].at, at);
}

#[test]
fn a_writer_that_died_while_adding_a_segment_leaves_no_damage() {
    let file = NamedTempFile::new().unwrap();
    let writer = begin(file.path());
    copy(&writer, &mut writer.thread(), Keep::Settled, b"bytes");
    drop(writer);
    // The last segment ends in stale bytes, and the next has its space but no header.
    let end_of_last = file.as_file().metadata().unwrap().len();
    file.as_file().write_all_at(&[1], end_of_last - 1).unwrap();
    file.as_file().set_len(end_of_last + 4096).unwrap();
    end(file.path());
    assert_eq!(Trace::open(file.path()).unwrap().check_unused(), Ok(None));
}
