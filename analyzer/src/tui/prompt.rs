//! Questions that take a line of text, and what their answers do.

use std::fs::File;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::Path;
use std::rc::Rc;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::app::{App, Pane, Tab};
use super::keys::Verb;
use super::search::Search;
use crate::export::{Format, summary};
use crate::profile::Profile;
use crate::views::{Aspect, Column, Derived, Scope, Tree, View, parse_time_range};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Search,
    Filter(Verb),
    Time,
    Derive,
    Export,
}

pub struct Prompt {
    question: Question,
    pub answer: String,
}

impl Prompt {
    pub fn new(question: Question, tab: Tab) -> Self {
        let answer = match (question, tab) {
            (Question::Export, Tab::Flame) => "profile.svg",
            (Question::Export, _) => "profile.txt",
            _ => "",
        };
        Self { question, answer: answer.to_owned() }
    }

    pub fn label(&self) -> &'static str {
        match self.question {
            Question::Search => "/",
            Question::Filter(Verb::Focus) => "focus on frames that match: ",
            Question::Filter(Verb::Ignore) => "ignore samples with a frame that matches: ",
            Question::Filter(Verb::Hide) => "hide frames that match: ",
            Question::Time => "keep the time START..END: ",
            Question::Derive => "derive NAME=EXPRESSION: ",
            Question::Export => "export to (.txt .csv .json .folded .svg): ",
        }
    }
}

impl App<'_> {
    pub fn type_into(&mut self, mut prompt: Prompt, key: KeyEvent) {
        self.message = None;
        match (key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
            (_, KeyCode::Esc) | (true, KeyCode::Char('c')) => return,
            (_, KeyCode::Enter) if prompt.answer.is_empty() => return,
            (_, KeyCode::Enter) => match self.answer(prompt.question, &prompt.answer) {
                Ok(()) => return,
                // The answer stays, to be mended.
                Err(why) => self.message = Some(crate::text::printable(why.as_bytes())),
            },
            (true, KeyCode::Char('u')) => prompt.answer.clear(),
            (_, KeyCode::Backspace) | (true, KeyCode::Char('h')) => _ = prompt.answer.pop(),
            (false, KeyCode::Char(typed)) if !typed.is_control() => prompt.answer.push(typed),
            _ => {}
        }
        self.prompt = Some(prompt);
    }

    fn answer(&mut self, question: Question, answer: &str) -> Result<(), String> {
        match question {
            Question::Search => {
                self.search = Some(Search::new(answer, &self.scope, self.query.metric)?);
                self.next_match(1);
            }
            Question::Filter(verb) => {
                let pattern = answer.parse().map_err(|error: regex::Error| {
                    error.to_string().lines().last().unwrap_or_default().to_owned()
                })?;
                self.change(|query| query.selection.filters.push(verb.filter(pattern)));
            }
            Question::Time if !self.profile.has_times() => return Err(Profile::NO_TIMES.to_owned()),
            Question::Time => self.keep_time(parse_time_range(answer)?),
            Question::Derive => {
                let derived = Derived::parse(answer, self.profile.own_metrics(), &self.query.derived)?;
                self.change(|query| {
                    let quantity = crate::views::Quantity::Derived(query.derived.len());
                    query.sort = Some(Column {
                        quantity,
                        inclusive: query.view.weighs_inclusively(),
                        aspect: Aspect::Value,
                    });
                    query.derived.push(derived);
                });
            }
            Question::Export => {
                self.export(Path::new(answer))?;
                self.message = Some(format!("wrote {answer}"));
            }
        }
        Ok(())
    }

    fn export(&self, path: &Path) -> Result<(), String> {
        let format = path.extension().and_then(|extension| Format::of_extension(extension.to_str()?));
        let format = format.ok_or("end the name with .txt, .csv, .json, .folded or .svg")?;
        let mut out = BufWriter::new(File::create_new(path).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => "that file exists; choose another name".to_owned(),
            _ => format!("cannot write it: {error}"),
        })?);
        let written = match (&self.pane, format) {
            (Pane::Info, Format::Json) => summary::write_json(self.profile, &mut out),
            (Pane::Info, Format::Text(_)) => summary::write(self.profile, &mut out),
            // What is zoomed into, or spread over threads, exists only in the pane's own view.
            (Pane::Tree(pane), _) if pane.root() != Tree::ROOT => {
                format.write(&pane.tree.view, vec![pane.tree.item(pane.root()).clone()], &mut out)
            }
            (Pane::Tree(pane), _) if self.tab == Tab::Threads => {
                format.write(&pane.tree.view, pane.tree.view.children(pane.tree.item(Tree::ROOT)), &mut out)
            }
            (pane, _) => {
                let mut query =
                    crate::views::Query { selection: self.query.selection.clone(), ..self.tab_query() };
                if let Pane::Timeline(pane) = pane {
                    query.depth = pane.depth;
                }
                format.adapt(&mut query);
                let view =
                    View::new(Rc::new(Scope::new(self.profile, &query.selection)), query, self.sources);
                format.write(&view, view.children(&view.root()), &mut out)
            }
        };
        written.and_then(|()| out.flush()).map_err(|error| format!("cannot write it: {error}"))
    }
}
