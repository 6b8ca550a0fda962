//! The times and rates that describe a machine to `allfold simulate`.

use super::{parse_per_byte, parse_time};

include!("target.rs");

targets! {
    costs: ["0", "1.5 µs", "1e-3ms", "0.08 ns/B", ".08ns/byte", "12.5GB/s", "100gbps", "0.1Tbit/s"],
}

fn costs(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (time, per_byte) = (parse_time(&text), parse_per_byte(&text));
    assert_eq!(parse_time(&format!("\t{} \r\n", text.to_ascii_uppercase())), time);
    // Case matters only in telling bytes from bits.
    let shouted = text.chars().map(|c| if c == 'b' { c } else { c.to_ascii_uppercase() });
    assert_eq!(parse_per_byte(&format!("\t{} \r\n", String::from_iter(shouted))), per_byte);
    assert!(time.is_err() || time == per_byte);
    let Ok(picos) = per_byte else { return false };
    assert_eq!(parse_time(&format!("{picos}ps")), Ok(picos));
    true
}
