"""The profiles' names, each service's default first. Help texts and markers need them without importing a server."""

PROFILE_NAMES = {
    "relay": ("compatible", "engine-6.0", "engine-8.6", "engine-12"),
    "crewx": ("current", "previous", "previous-structured"),
}
_TITLES = {"relay": "Relay", "crewx": "CrewX"}


def known_profile(service: str, name: str) -> str:
    if name not in PROFILE_NAMES[service]:
        raise ValueError(f"the {_TITLES[service]} profiles are {', '.join(PROFILE_NAMES[service])}")
    return name
