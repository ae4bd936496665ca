//! Syntax colour. Parsing is slower than a key may be, so a thread does it a block at a time, and
//! the source is drawn plain until its block arrives.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use ratatui::style::Style;
use rustc_hash::FxHashMap;
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::terminal::Input;
use crate::sources::SourceFile;

const BLOCK: usize = 128;
/// Parsing starts at most this many lines before a block, after the end of a function.
const LEAD_IN: usize = 256;
/// A longer line is generated, and could take the parser very long.
const LONGEST_LINE: usize = 500;

/// The styled parts of a line.
pub type Painted = Vec<(Range<usize>, Style)>;
pub type Request = (Arc<SourceFile>, usize);
pub type Block = ((PathBuf, usize), Vec<Painted>);

/// The blocks that have been asked for; empty until they arrive.
#[derive(Default)]
pub struct Syntax {
    blocks: FxHashMap<(PathBuf, usize), Vec<Painted>>,
    requests: Vec<Request>,
}

impl Syntax {
    pub fn line(&mut self, file: &Arc<SourceFile>, line: usize) -> &[(Range<usize>, Style)] {
        let block = self.blocks.entry((file.path.clone(), line / BLOCK)).or_insert_with(|| {
            self.requests.push((file.clone(), line / BLOCK));
            Vec::new()
        });
        block.get(line % BLOCK).map_or(&[], Vec::as_slice)
    }

    pub fn take_requests(&mut self) -> impl Iterator<Item = Request> {
        self.requests.drain(..)
    }

    pub fn add(&mut self, (key, lines): Block) {
        self.blocks.insert(key, lines);
    }
}

/// Starts the thread, which sleeps until it is sent a request.
pub fn start(results: Sender<Input>) -> io::Result<Sender<Request>> {
    let (sender, requests) = mpsc::channel::<Request>();
    std::thread::Builder::new().spawn(move || {
        let (mut syntaxes, mut waiting) = (None, Vec::new());
        // The newest request is for what is on screen now.
        while let Some((file, block)) = {
            waiting.extend(requests.try_iter());
            waiting.pop()
        }
        .or_else(|| requests.recv().ok())
        {
            let lines = paint(syntaxes.get_or_insert_with(two_face::syntax::extra_no_newlines), &file, block);
            let _ = results.send(Input::Painted(((file.path.clone(), block), lines.unwrap_or_default())));
        }
    })?;
    Ok(sender)
}

fn paint(syntaxes: &SyntaxSet, file: &SourceFile, block: usize) -> Option<Vec<Painted>> {
    // C++'s own headers have no extension, or an odd one.
    let extension = file
        .path
        .extension()
        .and_then(|extension| extension.to_str())
        .filter(|known| !matches!(*known, "h" | "tcc" | "inc"));
    let syntax = syntaxes.find_syntax_by_extension(extension.unwrap_or("cpp"))?;
    let style = Style::new();
    let classes = [
        ("comment", style.dark_gray()),
        ("string", style.green()),
        ("constant", style.red()),
        ("keyword.operator", style),
        ("keyword", style.magenta()),
        ("storage", style.blue()),
        ("entity.name", style.bold()),
    ];
    let classes = classes.map(|(name, style)| (Scope::new(name).unwrap_or_default(), style));

    let wanted = (block * BLOCK).min(file.lines.len())..((block + 1) * BLOCK).min(file.lines.len());
    let earliest = wanted.start.saturating_sub(LEAD_IN);
    let start = (earliest..wanted.start)
        .rfind(|&line| file.lines[line].starts_with('}'))
        .map_or(earliest, |line| line + 1);
    let (mut state, mut stack, mut painted) = (ParseState::new(syntax), ScopeStack::new(), Vec::new());
    for line in &file.lines[start..wanted.end] {
        let (line, mut parts) = (if line.len() > LONGEST_LINE { "" } else { line }, Painted::new());
        for (range, change) in ScopeRangeIterator::new(&state.parse_line(line, syntaxes).ok()?, line) {
            stack.apply(change).ok()?;
            let class = classes
                .iter()
                .find(|(class, _)| stack.as_slice().iter().any(|&scope| class.is_prefix_of(scope)));
            parts.extend(class.filter(|_| !range.is_empty()).map(|&(_, style)| (range, style)));
        }
        painted.push(parts);
    }
    Some(painted.split_off(wanted.start - start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_that_spans_blocks_is_a_comment_in_both() {
        let mut lines = vec!["int x;".to_owned(); BLOCK - 1];
        lines.extend(["/* if", "if */ return"].map(str::to_owned));
        let painted = paint(
            &two_face::syntax::extra_no_newlines(),
            &SourceFile { path: "a.c".into(), lines, modified: 0 },
            1,
        )
        .unwrap();
        assert_eq!(
            (painted[0].first(), painted[0].last()),
            (Some(&(0..3, Style::new().dark_gray())), Some(&(6..12, Style::new().magenta())))
        );
    }
}
