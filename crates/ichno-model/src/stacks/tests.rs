use Ending::*;

use super::stack::DEPTH;
use super::*;
use crate::step::{Act, Callee, FrameMeaning, SliceKind, Step, Target};

fn function(label: char, frame: u64) -> Callee {
    let meaning = FrameMeaning::Shared;
    Callee { kind: SliceKind::Function, label: Some(label.into()), frame, meaning }
}

fn call(label: char, frame: u64) -> Act {
    Act::Enter(function(label, frame))
}

fn leave(label: char, frame: u64) -> Act {
    Act::Leave(function(label, frame))
}

fn jump(label: char, frame: u64) -> Act {
    Act::Jump(function(label, frame), Target::MaybeRecorded)
}

/// Each call's name, beginning, end and ending, in the order of closing. A step's time is its index.
fn closed(acts: impl IntoIterator<Item = Act>) -> Vec<(char, i64, i64, Ending)> {
    let mut stack = Stack::default();
    let mut all = Vec::new();
    let mut close = |frame: &Frame<()>, _: &mut [Frame<()>], end: End| {
        all.push((char::from_u32(frame.label).unwrap(), frame.begin, end.time, end.ending));
    };
    for (act, time) in acts.into_iter().zip(0..) {
        stack.settle(act, time, &mut close);
        push(&mut stack, act, time);
        assert!(stack.len() <= DEPTH);
    }
    stack.close_all(Unknown, &mut close);
    all
}

fn push(stack: &mut Stack<()>, act: Act, time: i64) {
    let thread = 0;
    let cpu = None;
    let selected = None;
    let step = Step { number: 0, time, class: 0, stream: 0, thread, stack: 0, cpu, act, selected };
    if let Act::Enter(callee) = act {
        stack.push(time, || Frame::new(callee, callee.label.unwrap(), &step, ()));
    }
}

fn timed(acts: impl IntoIterator<Item = Act>) -> Vec<(char, i64, i64, Ending)> {
    closed(acts).into_iter().filter(|call| call.3 != Unknown).collect()
}

#[test]
fn an_exception_ends_the_calls_between_its_two_addresses() {
    let acts = [
        call('a', 900),
        call('b', 800),
        call('c', 700),
        Act::Unwind { frame: 600, landing: 700 },
        Act::Unwind { frame: 800, landing: 850 },
        Act::Unwind { frame: 600, landing: 808 },
        leave('a', 900),
    ];
    assert_eq!(closed(acts), [('c', 2, 5, Exception), ('b', 1, 5, Exception), ('a', 0, 6, Return)]);
}

#[test]
fn an_exception_does_not_time_calls_that_longjmp_had_left() {
    let acts =
        [call('a', 700), call('b', 800), call('c', 500), Act::Unwind { frame: 600, landing: 900 }];
    assert_eq!(timed(acts), [('b', 1, 3, Exception)]);
}

#[test]
fn a_jump_ends_a_call_unless_its_target_is_recorded() {
    let acts = [call('a', 800), jump('a', 800), call('b', 700), leave('b', 700)];
    assert_eq!(closed(acts), [('a', 0, 1, TailCall), ('b', 2, 3, Return)]);
    let acts = [call('a', 800), jump('a', 800), call('b', 800), leave('b', 800)];
    assert_eq!(closed(acts), [('b', 2, 3, Return), ('a', 0, 3, Return)]);
    let acts = [call('a', 800), jump('a', 800), call('b', 800), jump('b', 800)];
    assert_eq!(closed(acts), [('b', 2, 3, TailCall), ('a', 0, 3, TailCall)]);
}

#[test]
fn the_next_call_from_the_same_caller_is_no_target_of_a_jump() {
    let acts = [call('a', 800), jump('a', 800), call('a', 800), jump('a', 800)];
    assert_eq!(closed(acts), [('a', 0, 1, TailCall), ('a', 2, 3, TailCall)]);
    let away = Act::Jump(function('a', 800), Target::Unrecorded);
    let acts = [call('a', 800), away, call('b', 800), leave('b', 800)];
    assert_eq!(closed(acts), [('a', 0, 1, TailCall), ('b', 2, 3, Return)]);
}

#[test]
fn tail_calls_share_a_frame_at_any_depth() {
    for names in [['a', 'a'], ['a', 'b']] {
        let calls = (0..500).map(|n| call(names[n % 2], 800));
        let returns = (0..500).rev().map(|n| leave(names[n % 2], 800));
        let expected = (0..500).rev().map(|n| (names[n as usize % 2], n, 999 - n, Return));
        assert_eq!(closed(calls.chain(returns)), Vec::from_iter(expected));
    }
}

#[test]
fn a_call_that_does_not_return_after_its_seeming_tail_call_is_over() {
    let acts = [call('a', 800), call('a', 800), leave('a', 800), call('a', 800), leave('a', 800)];
    assert_eq!(closed(acts), [('a', 1, 2, Return), ('a', 0, 2, Unknown), ('a', 3, 4, Return)]);
}

#[test]
fn a_frame_that_is_used_again_does_not_close_its_new_caller() {
    let acts = [call('q', 800), call('x', 700), call('p', 800), call('x', 700), leave('p', 800)];
    assert_eq!(timed(acts), [('p', 2, 4, Return)]);
}

#[test]
fn no_number_of_calls_without_an_end_hides_the_return_of_their_caller() {
    let count = 5 * DEPTH as u64;
    let frames: [fn(u64) -> u64; 4] = [|_| 0, |_| 800, |n| 800 - n % 10, |n| (1 << 30) - n];
    for frame in frames {
        let inner = (0..count).map(|n| call('b', frame(n)));
        // Each exit without an entry would take a search of the whole stack, but for the index.
        let strays = (0..count).map(|_| leave('c', 5));
        let acts = [call('a', 1 << 40)].into_iter().chain(inner).chain(strays);
        let calls = closed(acts.chain([leave('a', 1 << 40)]));
        assert_eq!(calls.len() as u64, count + 1);
        assert_eq!(calls.last(), Some(&('a', 0, 2 * count as i64 + 1, Return)));
    }
}

#[test]
fn an_exit_without_a_name_is_not_paired_across_forgotten_calls() {
    let depth = DEPTH as i64 + 10;
    let exit = Act::Leave(Callee { label: None, ..function('b', 0) });
    let inner = (0..depth).map(|_| call('b', 0));
    let acts = [call('a', 0)].into_iter().chain(inner).chain((0..=depth).map(|_| exit));
    let calls = timed(acts);
    assert!(calls.len() > DEPTH / 4);
    assert!(calls.iter().all(|&(_, begin, end, _)| begin + end == 2 * depth + 1));
}

#[test]
fn a_restored_stack_is_the_one_that_was_saved() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut stack = Stack::default();
    let mut saves = Vec::new();
    let describe = |stack: &Stack<()>| format!("{:?}", &stack[..]);
    for time in 0..3_000 {
        let label = random.char('a'..='f');
        let act = if random.u8(..9) < 6 { call(label, 0) } else { leave(label, 0) };
        stack.settle(act, time, &mut |_, _: &mut [Frame<()>], _| {});
        push(&mut stack, act, time);
        if random.u8(..8) == 0 {
            saves.push(stack.save());
            assert_eq!(describe(&Stack::restore(saves.iter().rev())), describe(&stack));
        }
    }
}
