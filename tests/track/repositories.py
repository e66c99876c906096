import subprocess


class Repository:
    """A git repository, with its commits by name."""

    def __init__(self, root):
        self.root, self.commits = root, {}
        self.git("init")

    def git(self, *arguments):
        settings = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *settings, *arguments], cwd=self.root, text=True).strip()

    def commit(self, name):
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", name)
        self.commits[name] = self.git("rev-parse", "HEAD")

    def state(self):
        queries = [("status", "--porcelain", "-b"), ("worktree", "list"), ("for-each-ref",), ("reflog",)]
        return [self.git(*query) for query in queries]
