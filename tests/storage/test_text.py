from freqai_ppo import text


def test_a_command_is_quoted_for_this_systems_shell(monkeypatch):
    words = ["-c", r"user_data\config.json", "my data"]
    monkeypatch.setattr(text, "WINDOWS", True)
    assert text.command_line(words) == r'-c user_data\config.json "my data"'
    monkeypatch.setattr(text, "WINDOWS", False)
    assert text.command_line(words) == r"-c 'user_data\config.json' 'my data'"
