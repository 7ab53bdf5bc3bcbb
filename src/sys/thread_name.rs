//! The name under which `top` shows a thread.

/// Linux keeps this many bytes of a name.
const LONGEST: usize = 15;

/// Cuts the middle out of a long name, so that the numbers at its end still tell threads apart.
fn shortened(name: &str) -> String {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-');
    let numbers = &name[stem.len().max(name.len().saturating_sub(LONGEST))..];
    let fits = |&end: &usize| stem.is_char_boundary(end);
    let end = (0..=LONGEST - numbers.len()).rfind(fits).unwrap_or(0);
    format!("{}{numbers}", &stem[..end])
}

/// Tells the system this thread's name, if the standard library had to cut its end off.
pub(super) fn show(name: &str) {
    if name.len() > LONGEST {
        set(&shortened(name));
    }
}

#[cfg(target_os = "linux")]
fn set(name: &str) {
    if let Ok(name) = std::ffi::CString::new(name) {
        _ = rustix::thread::set_name(&name);
    }
}

/// Other systems keep long names.
#[cfg(not(target_os = "linux"))]
fn set(_: &str) {}

#[cfg(test)]
mod tests {
    use super::shortened;

    #[test]
    fn a_long_name_keeps_its_numbers() {
        assert_eq!(shortened("market-data-feed-3"), "market-data-f-3");
        assert_eq!(shortened("market-data-feed-12-0"), "market-dat-12-0");
        assert_eq!(shortened("éééééééé-1"), "éééééé-1");
        assert_eq!(shortened("12345678901234567-0"), "5678901234567-0");
    }
}
