"""Synthetic rigs with each family's bone names on one set of joints, and their expected roles."""

import numpy as np
from cospeech.retarget.mapping.roles import LEG_PARTS
from cospeech.retarget.rig import Rig

FINGER_NAMES = ("thumb", "index", "middle", "ring", "pinky")
SHOULDER, ELBOW, WRIST = np.array([[0.17, 0.02, 1.42], [0.45, 0.03, 1.42], [0.71, 0.02, 1.42]])
LEG_JOINTS = [(0.09, 0, 0.92), (0.1, -0.01, 0.5), (0.1, 0.02, 0.08), (0.1, -0.11, 0.02)]
X_AXIS = np.array([1.0, 0, 0])


class RigBuilder:
    """Z is up and the rig faces -Y. A name with {s} adds a bone on each side; its position is the left one's."""

    def __init__(self, sides=("L", "R")):
        self.sides, self.bones, self.tails, self.roles, self.unskinned_bones = sides, {}, {}, {}, set()

    def add_bone(self, name, parent, head, role=None, is_skinned=True):
        for side, side_name, sign in zip(self.sides, ("left", "right"), (1, -1), strict=True):
            full_name = name.format(s=side)
            if full_name not in self.bones:
                self.bones[full_name] = (parent and parent.format(s=side), np.multiply(head, (sign, 1, 1)))
                if role:
                    key = f"{side_name}.{role}" if "{s}" in name else role
                    self.roles[key] = (*self.roles.get(key, ()), full_name)
                if not is_skinned:
                    self.unskinned_bones.add(full_name)
        return name

    def add_chain(self, names, parent, heads, role=None, is_skinned=True):
        for name, head in zip(names, heads, strict=False):
            parent = self.add_bone(name, parent, head, role, is_skinned)
        return parent

    def add_trunk(self, hips, spine, neck, head, root=None):
        root = root and self.add_bone(root, None, (0, 0, 0), is_skinned=False)
        self.hips, self.head = self.add_bone(hips, root, (0, 0, 0.96), "hips"), head
        self.chest = self.add_chain(spine, hips, np.linspace((0, 0, 1.05), (0, 0.01, 1.3), len(spine)), "spine")
        necks = np.linspace((0, 0.03, 1.48), (0, 0.01, 1.58), len(neck), endpoint=False)
        self.add_bone(head, self.add_chain(neck, self.chest, necks, "neck"), (0, 0.01, 1.58), "head")
        return self

    def add_arms(self, shoulder, upper_arm, forearm, hand, chain_twists=(None, None), branch_twists=((), ())):
        parent = self.add_bone(shoulder, self.chest, (0.03, 0, 1.44), "shoulder") if shoulder else self.chest
        limbs = (upper_arm, "upper_arm", SHOULDER, ELBOW), (forearm, "forearm", ELBOW, WRIST)
        for (name, role, start, end), chain_twist, branch_names in zip(limbs, chain_twists, branch_twists, strict=True):
            parent = self.add_bone(name, parent, start, role)
            for branch_name, head in zip(
                branch_names, np.linspace(start, end, len(branch_names) + 2)[1:], strict=False
            ):
                self.add_bone(branch_name, name, head, "twist")
            if chain_twist:
                parent = self.add_bone(chain_twist, parent, (start + end) / 2, "twist")
        self.hand = self.add_bone(hand, parent, WRIST, "hand") if hand else parent
        return self

    def add_fingers(self, pattern, names=FINGER_NAMES, numbers=(1, 2, 3), palm=None, tip=None):
        for index, (role, name) in enumerate(zip(FINGER_NAMES, names, strict=False)):
            knuckle = np.array(
                [0.095 - 0.005 * abs(index - 2), 0.021 * (index - 2.4), 0] if index else [0.025, -0.025, -0.01]
            )
            step = np.array([0.03, 0, -0.002] if index else [0.022, -0.022, -0.008])
            parent = self.hand
            if palm and index:
                parent = self.add_bone(palm.format(f=name, s="{s}", r=index), parent, WRIST + knuckle * (0.25, 0.6, 0))
            joints = WRIST + knuckle + np.outer([0, 1.25, 2.1, 2.9], step)
            bones = [pattern.format(f=name, n=number, s="{s}") for number in numbers]
            last = self.add_chain(bones, parent, joints, role)
            if tip:
                self.add_bone(pattern.format(f=name, n=tip, s="{s}"), last, joints[len(numbers)], is_skinned=False)
        return self

    def add_legs(self, *names, parent=None):
        parent = parent or self.hips
        for name, head, role in zip(names, LEG_JOINTS, LEG_PARTS, strict=False):
            parent = self.add_bone(name, parent, head, role)
        return self

    def add_eyes(self, name):
        self.add_bone(name, self.head, (0.03, -0.07, 1.66))
        return self

    def add_straight_chain(self, name, parent, start, step, count):
        self.add_chain([f"{name}{n}" for n in range(count)], parent, start + np.outer(range(count), step))
        return self

    def build_rig(self):
        names = list(self.bones)
        parents = np.array([names.index(parent) if parent else -1 for parent, _ in self.bones.values()])
        heads = np.array([head for _, head in self.bones.values()], float)
        tails = heads + 0.8 * (heads - heads[parents]) * (parents >= 0)[:, None]
        for bone, name in enumerate(names):
            if name in self.roles["head"]:
                tails[bone] = heads[bone] + (0, 0, 0.2)
            elif len(children := np.flatnonzero(parents == bone)):
                tails[bone] = heads[children].mean(0)
            tails[bone] = self.tails.get(name, tails[bone])
        rest = np.tile(np.eye(4), (len(names), 1, 1))
        rest[:, :3, 3] = heads
        skinned = np.repeat([bone for bone, name in enumerate(names) if name not in self.unskinned_bones], 4)
        points = heads[skinned] + (tails - heads)[skinned] * np.resize([0.1, 0.4, 0.6, 0.9], len(skinned))[:, None]
        return Rig(
            tuple(names), parents, rest, tails, np.ones(len(names), bool), skin_points=points, skin_bones=skinned
        )


def make_mixamo_family(prefix="mixamorig:", suffix="", fingers=5, neck=True, legs=True, shoulder=True):
    def format_names(*names):
        return [f"{prefix}{name}{suffix}" for name in names]

    builder = RigBuilder(("Left", "Right"))
    builder.add_trunk(
        *format_names("Hips"),
        format_names("Spine", "Spine1", "Spine2"),
        format_names("Neck")[:neck],
        *format_names("Head"),
    )
    builder.add_bone(*format_names("HeadTop_End"), builder.head, (0, 0, 1.8), is_skinned=False)
    builder.add_arms(shoulder and format_names("{s}Shoulder")[0], *format_names("{s}Arm", "{s}ForeArm", "{s}Hand"))
    builder.add_fingers(*format_names("{s}Hand{f}{n}"), [name.title() for name in FINGER_NAMES[:fingers]], tip=4)
    return builder.add_legs(*format_names("{s}UpLeg", "{s}Leg", "{s}Foot", "{s}ToeBase")) if legs else builder


def make_unreal_family():
    builder = RigBuilder("lr").add_trunk(
        "pelvis", [f"spine_0{n}" for n in range(1, 6)], ["neck_01", "neck_02"], "head", "root"
    )
    twists = [[f"{bone}_twist_0{n}_{{s}}" for n in (1, 2)] for bone in ("upperarm", "lowerarm")]
    builder.add_arms("clavicle_{s}", "upperarm_{s}", "lowerarm_{s}", "hand_{s}", branch_twists=twists)
    builder.add_fingers("{f}_0{n}_{s}", palm="{f}_metacarpal_{s}").add_legs(
        "thigh_{s}", "calf_{s}", "foot_{s}", "ball_{s}"
    )
    for bone, joint in (("upperarm", SHOULDER), ("lowerarm", ELBOW)):
        root = builder.add_bone(f"{bone}_correctiveRoot_{{s}}", f"{bone}_{{s}}", joint, is_skinned=False)
        for direction, offset in {"fwd": (0, -1, 0), "bck": (0, 1, 0), "in": (0, 0, -1), "out": (0, 0, 1)}.items():
            builder.add_bone(f"{bone}_{direction}_{{s}}", root, joint + 0.05 * np.array(offset))
    builder.add_bone("wrist_inner_{s}", builder.hand, WRIST - (0, 0, 0.02))
    builder.add_bone("weapon_{s}", builder.hand, WRIST + 0.06 * X_AXIS, is_skinned=False)
    builder.add_bone("clavicle_scap_{s}", "clavicle_{s}", (0.11, 0.09, 1.4))
    builder.add_bone(
        "ik_foot_{s}",
        builder.add_bone("ik_foot_root", "root", (0, 0, 0), is_skinned=False),
        LEG_JOINTS[2],
        is_skinned=False,
    )
    ik_hand_parent = builder.add_chain(
        ["ik_hand_root", "ik_hand_gun"], "root", [(0, 0, 0), WRIST * (-1, 1, 1)], is_skinned=False
    )
    builder.add_bone("ik_hand_{s}", ik_hand_parent, WRIST, is_skinned=False)
    return builder


def make_character_creator_family():
    spine, neck = (
        ["CC_Base_Waist", "CC_Base_Spine01", "CC_Base_Spine02"],
        ["CC_Base_NeckTwist01", "CC_Base_NeckTwist02"],
    )
    builder = RigBuilder().add_trunk("CC_Base_Hip", spine, neck, "CC_Base_Head", "CC_Base_BoneRoot")
    side = "CC_Base_{s}_"
    twists = [side + "UpperarmTwist01"], [side + "ForearmTwist01", side + "ForearmTwist02"]
    builder.add_arms(*(side + name for name in ("Clavicle", "Upperarm", "Forearm", "Hand")), branch_twists=twists)
    builder.add_bone(side + "ElbowShareBone", side + "Forearm", ELBOW)
    builder.add_fingers(side + "{f}{n}", ("Thumb", "Index", "Mid", "Ring", "Pinky"))
    builder.add_legs(
        *(side + n for n in ("Thigh", "Calf", "Foot", "ToeBase")),
        parent=builder.add_bone("CC_Base_Pelvis", builder.hips, (0, 0, 0.96)),
    )
    for index, toe in enumerate(("Big", "Index", "Mid", "Ring", "Pinky")):
        builder.add_bone(f"{side}{toe}Toe1", side + "ToeBase", (0.07 + 0.015 * index, -0.14, 0.02))
    face = builder.add_bone("CC_Base_FacialBone", builder.head, (0, 0.01, 1.58), is_skinned=False)
    builder.add_bone(side + "Eye", face, (0.03, -0.07, 1.66))
    builder.add_chain(["CC_Base_JawRoot", "CC_Base_Teeth02"], face, [(0, -0.01, 1.6), (0, -0.05, 1.58)])
    builder.add_chain([side + "RibsTwist", side + "Breast"], builder.chest, [(0.09, -0.05, 1.32), (0.09, -0.12, 1.32)])
    return builder


def make_daz_family():
    spine = ["abdomenLower", "abdomenUpper", "chestLower", "chestUpper"]
    builder = RigBuilder("lr").add_trunk("hip", spine, ["neckLower", "neckUpper"], "head").add_eyes("{s}Eye")
    builder.add_arms(
        "{s}Collar", "{s}ShldrBend", "{s}ForearmBend", "{s}Hand", chain_twists=("{s}ShldrTwist", "{s}ForearmTwist")
    )
    builder.add_fingers("{s}{f}{n}", ("Thumb", "Index", "Mid", "Ring", "Pinky"), palm="{s}Carpal{r}")
    thigh = builder.add_bone("{s}ThighBend", builder.add_bone("pelvis", "hip", (0, 0, 0.98)), LEG_JOINTS[0], "thigh")
    builder.add_bone("{s}ThighTwist", thigh, (0.095, 0, 0.71))
    builder.add_bone("{s}Shin", "{s}ThighTwist", LEG_JOINTS[1], "shin")
    return builder.add_legs(thigh, "{s}Shin", "{s}Foot", "{s}Toe")


def make_mmd_family():
    builder = (
        RigBuilder("左右").add_trunk("センター", ["上半身", "上半身2"], ["首"], "頭", "全ての親").add_eyes("{s}目")
    )
    builder.chest = builder.add_bone("{s}肩P", builder.chest, (0.03, 0, 1.44), is_skinned=False)
    builder.add_arms("{s}肩", "{s}腕", "{s}ひじ", "{s}手首", chain_twists=("{s}腕捩", "{s}手捩"))
    builder.add_fingers("{s}{f}{n}", ("親指", "人指", "中指", "薬指", "小指"), "\uff11\uff12\uff13", tip="先")
    builder.add_legs(
        "{s}足", "{s}ひざ", "{s}足首", "{s}つま先", parent=builder.add_bone("下半身", builder.hips, (0, 0, 1.05))
    )
    builder.add_chain(["{s}足IK", "{s}つま先IK"], "全ての親", LEG_JOINTS[2:], is_skinned=False)
    builder.add_straight_chain("{s}袖", "{s}ひじ", np.array([0.6, 0.03, 1.36]), (0, 0, -0.1), 3)
    return builder.add_straight_chain("{s}髪", builder.head, np.array([0.1, 0.08, 1.74]), (0.03, 0.01, -0.16), 8)


def make_vroid_family():
    centre, side = "J_Bip_C_", "J_Bip_{s}_"
    spine = [centre + name for name in ("Spine", "Chest", "UpperChest")]
    builder = (
        RigBuilder()
        .add_trunk(centre + "Hips", spine, [centre + "Neck"], centre + "Head", "Root")
        .add_eyes("J_Adj_{s}_FaceEye")
    )
    builder.add_arms(*(side + name for name in ("Shoulder", "UpperArm", "LowerArm", "Hand")))
    builder.add_fingers(side + "{f}{n}", ("Thumb", "Index", "Middle", "Ring", "Little"))
    builder.add_legs(*(side + name for name in ("UpperLeg", "LowerLeg", "Foot", "ToeBase")))
    builder.add_straight_chain("J_Sec_{s}_Bust", builder.chest, np.array([0.07, -0.05, 1.33]), (0.01, -0.04, 0), 2)
    for index, (x, y) in enumerate([(0.3, -1), (1, -0.3), (1, 0.4), (0.4, 1)]):
        builder.add_straight_chain(
            f"J_Sec_{{s}}_Skirt{index}_",
            builder.hips,
            np.array([0.13 * x, 0.11 * y, 0.98]),
            (0.03 * x, 0.03 * y, -0.15),
            4,
        )
        builder.add_straight_chain(
            f"J_Sec_Hair{index}_{{s}}_",
            builder.head,
            np.array([0.08 * x, 0.08 * y, 1.72]),
            (0.01, 0.01, -0.12),
            2 + index,
        )
    return builder.add_straight_chain("J_Sec_Hair9_", builder.head, np.array([0, 0, 1.79]), (0, -0.01, 0.04), 3)


def make_auto_rig_pro_family():
    builder = RigBuilder("lr").add_trunk("root.x", ["spine_01.x", "spine_02.x"], ["neck.x"], "head.x")
    twists = ["arm_twist.{s}"], ["forearm_twist.{s}"]
    builder.add_arms("shoulder.{s}", "arm_stretch.{s}", "forearm_stretch.{s}", "hand.{s}", branch_twists=twists)
    builder.add_fingers("c_{f}{n}.{s}", palm="c_{f}1_base.{s}")
    return builder.add_legs("thigh_stretch.{s}", "leg_stretch.{s}", "foot.{s}", "toes_01.{s}")


def make_smplx_family():
    builder = RigBuilder(("left", "right")).add_trunk(
        "pelvis", ["spine1", "spine2", "spine3"], ["neck"], "head", "root"
    )
    builder.add_arms("{s}_collar", "{s}_shoulder", "{s}_elbow", "{s}_wrist").add_fingers("{s}_{f}{n}").add_eyes(
        "{s}_eye_smplhf"
    )
    return builder.add_legs("{s}_hip", "{s}_knee", "{s}_ankle", "{s}_foot")


def make_rigify_family(prefix="", chain_twists=(None, None)):
    hips, *spine, head = [f"{prefix}spine" + (f".00{n}" if n else "") for n in range(7)]
    builder = RigBuilder().add_trunk(hips, spine[:3], spine[3:], head)
    builder.add_arms(
        *(f"{prefix}{name}.{{s}}" for name in ("shoulder", "upper_arm", "forearm", "hand")), chain_twists=chain_twists
    )
    builder.add_fingers(
        prefix + "{f}.0{n}.{s}", ("thumb", *(f"f_{name}" for name in FINGER_NAMES[1:])), palm=prefix + "palm.0{r}.{s}"
    )
    builder.add_bone(prefix + "breast.{s}", builder.chest, (0.1, -0.03, 1.28))
    return builder.add_legs(*(f"{prefix}{name}.{{s}}" for name in ("thigh", "shin", "foot", "toe")))


def make_rigify_exported_family(root=None, mechanism=False):
    """The export drops the deform bones' parents, or parents them to a mechanism that no longer drives them."""
    builder = make_rigify_family("DEF-", ("DEF-upper_arm.{s}.001", "DEF-forearm.{s}.001"))
    builder.add_bone("DEF-pelvis.{s}", builder.hips, (0, 0.05, 0.94))
    connected_rig, detached_prefixes = (
        builder.build_rig(),
        ("DEF-shoulder", "DEF-upper_arm", "DEF-thigh", "DEF-breast", "DEF-pelvis"),
    )
    tails = dict(zip(connected_rig.names, connected_rig.tails, strict=True)) | {
        "DEF-pelvis.L": LEG_JOINTS[0],
        "DEF-pelvis.R": (-0.09, 0, 0.92),
    }
    bones = {root: (None, np.zeros(3))} if root else {}
    for name, (parent, head) in builder.bones.items() if mechanism else ():
        bones["ORG" + name[3:]] = ("ORG" + parent[3:] if parent else root, head)
    builder.unskinned_bones = set(bones)
    for name, (parent, head) in builder.bones.items():
        if not parent or (name.startswith(detached_prefixes) and not name.endswith("001")):
            parent = "ORG" + parent[3:] if mechanism and parent else root
        bones[name] = (parent, head)
    builder.bones, builder.tails = bones, tails
    return builder


def make_winged_family():
    builder = make_mixamo_family("")
    builder.add_straight_chain("{s}Wing", builder.chest, np.array([0.06, 0.14, 1.38]), (0.3, 0.08, 0.05), 4)
    builder.add_straight_chain("Tail", builder.hips, np.array([0, 0.1, 0.95]), (0, 0.1, -0.12), 7)
    return builder.add_straight_chain("Sword", "RightHand", WRIST * (-1.1, 1, 1), (0, -0.3, 0), 3)


def make_plain_family(hand="Hand.{s}"):
    builder = (
        RigBuilder()
        .add_trunk("Hips", ["Torso"], ["Neck"], "Head")
        .add_arms(None, "Arm_Upper.{s}", "Arm_Lower.{s}", hand)
    )
    return builder.add_legs("Leg_Upper.{s}", "Leg_Lower.{s}", "Foot.{s}", "Toe.{s}")


FAMILIES = {
    "mixamo": make_mixamo_family,
    "namespaces": lambda: make_mixamo_family("scene:hero:mixamorig1:"),
    "duplicated": lambda: make_mixamo_family("", ".001"),
    "three fingers": lambda: make_mixamo_family(fingers=3),
    "no neck": lambda: make_mixamo_family(neck=False),
    "no legs": lambda: make_mixamo_family(legs=False),
    "no clavicles": lambda: make_mixamo_family(shoulder=False),
    "unreal": make_unreal_family,
    "character creator": make_character_creator_family,
    "daz": make_daz_family,
    "mmd": make_mmd_family,
    "vroid": make_vroid_family,
    "auto-rig pro": make_auto_rig_pro_family,
    "smpl-x": make_smplx_family,
    "rigify metarig": make_rigify_family,
    "rigify in pieces": make_rigify_exported_family,
    "rigify in pieces on a root": lambda: make_rigify_exported_family("root"),
    "wings, tail and sword": make_winged_family,
    "no fingers": make_plain_family,
    "no hands": lambda: make_plain_family(hand=None),
    "oddly named hands": lambda: make_plain_family("Paw.{s}").add_fingers("Claw{f}{n}.{s}", "ABCDE"),
    "mittens": lambda: make_plain_family().add_fingers("{f}{n}.{s}", ("Thumb", "Fingers"), (1, 2)),
    "fingers on the forearm": lambda: make_plain_family(hand=None).add_fingers("{f}{n}.{s}", FINGER_NAMES[:4], (1, 2)),
}
