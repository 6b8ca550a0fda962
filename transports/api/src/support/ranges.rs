//! Writes lists of CPUs, ranks and hosts compactly.

/// Rising numbers as ranges, such as `0-3` and `8`. Each number is padded with zeros to `width`.
pub fn ranges(numbers: &[usize], width: usize) -> Vec<String> {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first:0width$}-{last:0width$}"),
        _ => format!("{:0width$}", run[0]),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect()
}
