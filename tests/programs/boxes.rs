//! Leaks 12,345 bytes, and frees 1,000 boxes of 80.

use std::hint::black_box;

#[inline(never)]
fn leaks() {
    std::mem::forget(black_box(Vec::<u8>::with_capacity(12_345)));
}

#[inline(never)]
fn boxes() {
    (0..1000).for_each(|number| drop(black_box(Box::new([number as u64; 10]))));
}

fn main() {
    leaks();
    boxes();
    black_box(());
}
