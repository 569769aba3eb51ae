//! A panic crosses `parse` in every third call.

#[inline(never)]
fn parse(number: u32) -> u32 {
    assert!(!number.is_multiple_of(3));
    std::hint::black_box(number * 2)
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let results = (0..9).map(|number| std::panic::catch_unwind(|| parse(std::hint::black_box(number))));
    println!("sum {}", results.flatten().sum::<u32>());
}
