//! Writes commands so that they can be pasted into a shell.

/// `words` as a command line to paste into a shell.
pub fn line(words: &[impl AsRef<str>]) -> String {
    words.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// `word` as a POSIX shell must be given it.
pub fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@,".contains(c)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::command::capture;

    #[test]
    fn a_shell_reads_quoted_words_back() {
        for word in ["plain", "", "a b", "it's", "$HOME `x` \"y\" \\ *"] {
            let script = format!("printf '[%s]' {}", quote(word));
            assert_eq!(capture(Command::new("sh").args(["-c", &script])).unwrap(), format!("[{word}]"));
        }
    }
}
