//! What `diff` ignores, and what it reports.

use hrr_analysis::{Diff, DifferenceKind, diff};
use hrr_format::Value;

use crate::builder::*;

/// A kind of difference, its first call in each run, and how many calls differ in that way.
type Expected = (DifferenceKind, [Option<u64>; 2], u64);

#[track_caller]
fn check(one: Vec<Step>, other: Vec<Step>, expected: &[Expected]) -> Diff {
    let diff = diff([&Run::new(one).trace, &Run::new(other).trace]).unwrap();
    let found = diff.differences.iter().map(|it| {
        (it.kind, it.calls.each_ref().map(|call| call.as_ref().map(|call| call.call)), it.count)
    });
    assert_eq!(found.collect::<Vec<_>>(), expected);
    diff
}

#[test]
fn addresses_and_handles_do_not_matter() {
    let run = |buffer: u64, host: u64, stream: u64, kernel: u64| {
        calls! {
            hipMalloc(buffer, 256);
            hipStreamCreate(stream);
            hipModuleLoadData(MODULE, "code");
            hipModuleGetFunction(kernel, MODULE, COPY_SYMBOL);
            hipMemcpyHtoD(buffer, host, 8).uploads((buffer + 64).to_le_bytes());
            hipLaunchKernel(kernel, ONE, ONE, args([buffer + 8, buffer]), 0, stream);
        }
    };
    let diff = check(run(A, HOST, S1, COPY), run(B, HOST + 4096, S2, COPY + 1), &[]);
    assert_eq!(diff.calls_aligned, 6);
}

#[test]
fn queries_polls_and_markers_do_not_matter() {
    let noisy = calls! {
        hipGetLastError();
        hipStreamQuery(NULL_STREAM).returns(600);
        hipStreamQuery(NULL_STREAM);
        hostMarks("here");
        hipDeviceSynchronize();
    };
    assert_eq!(check(noisy, calls! { hipDeviceSynchronize(); }, &[]).calls_aligned, 1);
}

#[test]
fn a_handle_that_is_fetched_again_keeps_its_identity() {
    const POOL: u64 = 0x810;
    let (get, trim) =
        (calls! { hipDeviceGetDefaultMemPool(POOL, 0); }, calls! { hipMemPoolTrimTo(POOL, 0); });
    check(
        [get.clone(), trim.clone()].concat(),
        [get.clone(), get, trim].concat(),
        &[(DifferenceKind::Call, [None, Some(2)], 1)],
    );
}

#[test]
fn threads_are_paired_by_their_calls() {
    let run = |first: u64, second: u64| {
        calls! {
            hipInit(0);
            hipSetDevice(first).on_thread(2);
            hipSetDevice(second).on_thread(3);
        }
    };
    check(run(0, 1), run(1, 0), &[]);
    check(run(0, 1), run(2, 0), &[(DifferenceKind::Call, [Some(3), Some(2)], 1)]);
}

#[test]
fn another_buffer_offset_or_value_is_another_call() {
    let fill = |at: u64, value: u64| {
        calls! {
            hipMalloc(A, 256);
            hipMalloc(B, 256);
            hipMemset(at, value, 8);
            hipDeviceSynchronize();
        }
    };
    for other in [fill(B, 0), fill(A + 8, 0), fill(A, 1)] {
        let diff = check(fill(A, 0), other, &[(DifferenceKind::Call, [Some(3); 2], 1)]);
        assert_eq!(diff.calls_aligned, 3);
    }
}

#[test]
fn calls_that_one_run_lacks() {
    check(
        calls! { hipInit(0); hipSetDevice(1); hipSetDevice(2); hipDeviceSynchronize(); },
        calls! { hipInit(0); hipDeviceSynchronize(); },
        &[(DifferenceKind::Call, [Some(2), None], 2)],
    );
}

#[test]
fn statuses_and_code() {
    let diff = check(
        calls! { hipModuleLoadData(MODULE, "old"); hipDeviceSynchronize(); },
        calls! { hipModuleLoadData(MODULE, "new"); hipDeviceSynchronize().returns(700); },
        &[(DifferenceKind::Code, [Some(1); 2], 1), (DifferenceKind::Status, [Some(2); 2], 1)],
    );
    assert_eq!(diff.differences[1].statuses, [Some(0), Some(700)]);
}

#[test]
fn data_is_reported_from_its_first_differing_byte() {
    let run = |input: [u8; 4], output: [u8; 4]| {
        calls! {
            hipMalloc(A, 4);
            hipMemcpyHtoD(A, HOST, 4).uploads(input);
            hipMemcpyDtoH(HOST, A, 4).reads_back(output);
            hipMemcpyDtoH(HOST, A, 4).reads_back(output);
        }
    };
    let diff = check(
        run([1, 2, 3, 4], [5, 6, 7, 8]),
        run([1, 2, 0xff, 4], [5, 6, 7, 9]),
        &[(DifferenceKind::Upload, [Some(2); 2], 1), (DifferenceKind::Readback, [Some(3); 2], 2)],
    );
    let [upload, readback] = &diff.differences[..] else { unreachable!() };
    assert_eq!((upload.offset, readback.offset), (Some(2), Some(3)));
    assert_eq!(upload.bytes, Some(["03 04".into(), "ff 04".into()]));
}

#[test]
fn a_struct_argument_is_listed_last_since_padding_may_differ() {
    let run = |byte: u8| {
        calls! {
            hipLaunchKernel(COPY, ONE, ONE, [Value::Bytes(vec![byte; 16])], 0, NULL_STREAM);
            hipMemcpyDtoH(HOST, A, 1).reads_back([byte]);
        }
    };
    check(
        run(0),
        run(1),
        &[
            (DifferenceKind::Readback, [Some(2); 2], 1),
            (DifferenceKind::StructArgument, [Some(1); 2], 1),
        ],
    );
}
