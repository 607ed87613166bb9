"""Makes Fast DDS deliver large best-effort clouds from an unmodified publisher.

A publisher on the same machine writes to a 512 KiB shared-memory segment, which one cloud overruns. A participant that
announces only UDP locators for its data is sent the cloud over loopback instead, into a receive buffer that it sizes
itself. Discovery settings are not touched, so a localhost-only configuration stays as narrow as it was.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from pvrcnn_core.utils.files import find_config_file

_OLD_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
_NEW_PROFILE_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
_OLD_VARIABLE_DISTRIBUTIONS = ("humble", "iron", "jazzy")
_USER_VARIABLES = (_OLD_PROFILE_VARIABLE, _NEW_PROFILE_VARIABLE, "FASTDDS_BUILTIN_TRANSPORTS")
_USER_FILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")  # read from the working directory
_BUFFER_LIMIT_PATH = Path("/proc/sys/net/core/rmem_max")
_MAX_BUFFER_SIZE = 16 * 2**20
_SUFFICIENT_BUFFER_SIZE = 4 * 2**20

_PROFILE = """<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_buffer</transport_id>
      <type>UDPv4</type>
      <receiveBufferSize>{buffer_size}</receiveBufferSize>
      {interfaces}
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="pvrcnn" is_default_profile="true">
    <rtps>
      <defaultUnicastLocatorList><locator><udpv4/></locator></defaultUnicastLocatorList>
      <listenSocketBufferSize>{buffer_size}</listenSocketBufferSize>
      {transports}
    </rtps>
  </participant>
</profiles>
"""
_LOOPBACK_ONLY = "<interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>"
_OWN_TRANSPORT = "<userTransports><transport_id>large_buffer</transport_id></userTransports>"


def get_profile_variable(environment: Mapping[str, str]) -> str:
    """Humble and Jazzy accept only the old variable, and later distributions deprecate it."""
    is_old = environment.get("ROS_DISTRO", "jazzy") in _OLD_VARIABLE_DISTRIBUTIONS
    return _OLD_PROFILE_VARIABLE if is_old else _NEW_PROFILE_VARIABLE


def _uses_fast_dds(environment: Mapping[str, str]) -> bool:
    return "fast" in (environment.get("RMW_IMPLEMENTATION") or "rmw_fastrtps_cpp")


def _get_buffer_size() -> int:
    limit = int(_BUFFER_LIMIT_PATH.read_text()) if _BUFFER_LIMIT_PATH.exists() else _MAX_BUFFER_SIZE
    return min(limit, _MAX_BUFFER_SIZE)


def make_receive_profile(environment: Mapping[str, str]) -> str | None:
    """Return the profile's XML, or None if the user has configured the transports or uses another middleware."""
    discovery_range = environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE")
    has_user_profile = any(map(environment.get, _USER_VARIABLES)) or any(map(os.path.exists, _USER_FILES))
    if has_user_profile or not _uses_fast_dds(environment):
        return None
    is_localhost_only = environment.get("ROS_LOCALHOST_ONLY") == "1"
    # For localhost, rmw_fastrtps replaces the built-in transports, and listenSocketBufferSize applies only to those.
    needs_own_transport = is_localhost_only or discovery_range == "LOCALHOST"
    return _PROFILE.format(
        buffer_size=_get_buffer_size(),
        interfaces=_LOOPBACK_ONLY if is_localhost_only else "",
        transports=_OWN_TRANSPORT if needs_own_transport else "",
    )


@contextlib.contextmanager
def use_receive_profile() -> Iterator[None]:
    """Apply the profile to the participant that is created within this context."""
    profile = make_receive_profile(os.environ)
    with contextlib.ExitStack() as stack:
        if profile is not None:
            with contextlib.suppress(OSError):  # no writable temporary directory: Fast DDS's defaults apply
                file = stack.enter_context(tempfile.NamedTemporaryFile("w", prefix="pvrcnn_", suffix=".xml"))
                file.write(profile)
                file.flush()
                variable = get_profile_variable(os.environ)
                os.environ[variable] = file.name
                stack.callback(os.environ.pop, variable)
        yield


def format_transport_hint() -> str:
    """Return the remedies for clouds that are lost in transport."""
    remedies = []
    if _get_buffer_size() < _SUFFICIENT_BUFFER_SIZE:
        remedies.append(f"run `sudo sysctl -w net.core.rmem_max={_MAX_BUFFER_SIZE}` and restart this node")
    remedies.append("make the driver publish reliably")
    if _uses_fast_dds(os.environ) and os.environ.get("ROS_LOCALHOST_ONLY") != "1":  # that file would widen it
        remedies.append(f"start the driver with {get_profile_variable(os.environ)}={find_config_file('fastdds.xml')}")
    return ", or ".join(remedies)
