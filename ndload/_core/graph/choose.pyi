from typing import final

@final
class Chooser: ...
